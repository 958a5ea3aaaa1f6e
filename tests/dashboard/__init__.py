"""The dashboard in a real browser, as the server embeds it.

The files share one browser, and each has one server with keys. `visit` opens a tab in a new profile.
"""
