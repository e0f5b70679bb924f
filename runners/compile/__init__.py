"""Toolchains, which turn a source and a config into a binary, with their process pool and disk cache."""
