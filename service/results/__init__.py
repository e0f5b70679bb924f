"""Stored trials and winners: which result wins, when it is stale, and how two compare."""
