"""What a task's code calls: the decorators, and the functions about the current call."""
