"""Keeping a store healthy: `check`, `gc`, `rm`, `export` and `import`."""
