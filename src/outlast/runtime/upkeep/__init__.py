"""Keeping a store healthy: `gc`, `rm`, `export` and `import`."""
