"""The HTTP service, its job queue and worker, and the command line."""
