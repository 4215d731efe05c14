"""Entries, history, task state, the value codec and errors: plain data, no I/O."""
