"""Every decision about a run's calls, with no I/O, threads or clock. Start at `scheduler.py`."""
