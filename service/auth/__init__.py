"""Tokens, scopes and CSRF protection."""
