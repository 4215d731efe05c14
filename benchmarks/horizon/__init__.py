"""Measures what recovery is worth: long engineering tasks, killed more and more often."""
