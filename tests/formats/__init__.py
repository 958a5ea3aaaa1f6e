"""A store of each released format, on each database. record.py makes them."""
