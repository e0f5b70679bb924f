"""The `tilewright` command, which puts the other parts together."""
