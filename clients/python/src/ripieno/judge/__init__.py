"""A judge for `grounded: {judge: judge}` on a local model. Start it with `python -m ripieno.judge`."""
