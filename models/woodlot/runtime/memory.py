"""Returns freed memory to the operating system."""

import ctypes
import sys

import pyarrow as pa

# Only glibc has this. Arrow's system pool would call it, but pyarrow's `release_unused` does not.
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def release_unused_memory() -> None:
    """Empty the allocators' free lists, which count against a job's resident memory budget."""
    pa.default_memory_pool().release_unused()
    if _MALLOC_TRIM is not None:  # NumPy's arrays come from malloc.
        _MALLOC_TRIM(ctypes.c_size_t(0))
