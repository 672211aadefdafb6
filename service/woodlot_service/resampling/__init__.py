"""Resampling a stored table: the request that queues it, and the job that does it."""
