"""Where and how work runs: compiled kernels, threads, this machine or a Dask cluster."""
