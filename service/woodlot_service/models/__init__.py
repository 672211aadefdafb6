"""Stored models, the aliases that name them, and the cache that serves them."""
