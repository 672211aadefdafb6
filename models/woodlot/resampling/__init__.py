"""Over- and under-samplers for imbalanced classes."""
