"""Shows that models and logs are read rightly, and how fast."""
