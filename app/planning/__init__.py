"""Makes a Plan from a machine, a model, a goal, an engine and what was learned. Every function here is pure."""
