"""Returns freed memory to the operating system."""

import pyarrow as pa


def release_unused_memory() -> None:
    """Empty the allocators' free lists, which count against a job's resident memory budget."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # This is malloc, which NumPy uses too.
