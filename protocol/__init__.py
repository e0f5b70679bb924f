"""The messages between service, runners and clients, and the HTTP client."""
