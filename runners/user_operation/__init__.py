"""Runs the Python of a user's operation in a worker: its reference, its inputs and its baseline."""
