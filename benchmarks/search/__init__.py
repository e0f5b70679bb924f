"""The search and its pipeline. Run `python -m benchmarks.search.replay`, and so on, in the checkout."""
