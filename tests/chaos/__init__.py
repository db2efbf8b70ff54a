"""A fault campaign on real replicas, and a checker that accounts for every input. `make chaos` runs it."""
