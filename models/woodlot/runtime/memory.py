"""A job's budget counts resident memory, which includes what allocators keep for later."""

import pyarrow as pa


def release_unused_memory() -> None:
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()  # The C library's, which NumPy's arrays come from.
