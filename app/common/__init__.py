"""What every package needs: errors, jobs, units and text."""
