"""Child processes whose every step has a deadline."""
