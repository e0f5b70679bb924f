"""Removes what is stored: deleting jobs, pruning old trials, and withdrawing what a token reported."""
