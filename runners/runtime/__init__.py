"""Runs a chosen config inside a user's program, on the user's arrays."""
