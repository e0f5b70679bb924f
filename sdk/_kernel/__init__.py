"""A user's kernel as a Python object: to load or define it, tune it, and call it."""
