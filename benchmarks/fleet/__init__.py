"""The service under faults and under load. Run `python -m benchmarks.fleet.faults` or `.load` in the checkout."""
