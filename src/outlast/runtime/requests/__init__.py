"""What can be asked of a store: to create, schedule, steer, rewind and report on runs."""
