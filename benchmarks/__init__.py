"""Each module is one benchmark: `python -m benchmarks.NAME`, or `make bench` for all."""
