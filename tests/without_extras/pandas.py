"""Hides pandas from the servers that tests start, since a plain install does not have it."""

raise ModuleNotFoundError("No module named 'pandas'", name="pandas")
