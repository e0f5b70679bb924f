"""The service and a runner inside the user's own process, for tuning with no server."""
