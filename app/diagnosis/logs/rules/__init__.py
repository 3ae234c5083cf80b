"""Lists what each program can print, and what it means."""
