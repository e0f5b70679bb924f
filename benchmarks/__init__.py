"""Measurements of the product. Each runs in a checkout, as `python -m benchmarks.NAME`."""
