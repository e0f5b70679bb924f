"""Answers which config to run: an exact match, else the nearest, behind a cache."""
