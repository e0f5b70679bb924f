"""Imports and exports of results."""
