"""Executes a run at a terminal: shows its progress, and prompts for the answers that it needs."""
