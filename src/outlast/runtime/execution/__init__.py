"""Carries out the scheduler's actions, with real threads, event loops, files and a store."""
