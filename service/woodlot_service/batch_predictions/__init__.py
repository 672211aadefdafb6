"""Scoring a stored table into a new one: the request that queues it, and the job that does it."""
