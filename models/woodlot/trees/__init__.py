"""The tree format, and the kernels that grow and walk trees."""
