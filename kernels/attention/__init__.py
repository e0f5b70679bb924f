"""The attention operation and its built-in families."""
