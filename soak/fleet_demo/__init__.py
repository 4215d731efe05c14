"""A run outlives its machine. `make fleet-demo` shows it."""
