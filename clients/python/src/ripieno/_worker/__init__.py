"""The inside of `Worker`."""
