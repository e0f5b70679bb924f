"""The HTTP routes. Each parses, calls and returns."""
