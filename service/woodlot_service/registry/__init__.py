"""Stored models, and the cache that serves them."""
