"""Packs the Python SDK and a built server as wheels. `make wheel` and the release workflow run it."""
