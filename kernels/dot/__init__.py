"""The dot operation and its built-in families."""
