"""Long runs under random faults, on one machine and on a fleet. `make soak` runs them."""
