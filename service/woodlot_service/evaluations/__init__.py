"""Measuring a model on another dataset: the request that queues it, and the job that does it."""
