"""A whole operation, to show what one takes."""
