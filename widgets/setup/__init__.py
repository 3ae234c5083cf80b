"""The wizard: Choose a model, and see its Plan. The plan also serves as a model's settings."""
