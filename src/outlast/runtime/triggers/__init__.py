"""What starts a run with no client asking: schedules, and the handlers of events."""
