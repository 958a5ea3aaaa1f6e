"""The inside of `Client` and `AsyncClient`."""
