"""Learners made of many trees or of other learners."""
