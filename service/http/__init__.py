"""The ASGI application: routes, request limits and metrics."""
