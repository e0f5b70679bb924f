"""The runners and devices that the service knows."""
