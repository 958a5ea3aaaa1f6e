"""How the engine behaves under the shapes of real work, at small sizes.

`make bench ARGS=loads` measures them at full size.
"""
