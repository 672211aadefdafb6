"""Compares the rows that a model scores with those of training, and with their outcomes."""
