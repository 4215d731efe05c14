"""The drill, which stops a real worker at each boundary of a task and checks the recovery."""
