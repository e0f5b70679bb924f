"""The elementwise operation and its built-in families."""
