"""A long engineering task under random kills and power cuts. `make soak` runs it."""
