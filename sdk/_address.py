"""Where `tilewright serve` listens, and where runners and clients look for it, unless they are told otherwise."""

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8420
DEFAULT_SERVER = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
