"""Measures ripieno beside other systems. docs/performance.md has the method."""
