import platform

import numpy as np
import psutil
import pytest

from woodlot.runtime.memory import release_unused_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap can be trimmed")
def test_arrays_freed_in_the_middle_of_the_heap_are_given_back():
    release_unused_memory()
    arrays = [np.ones(2**16, np.uint8) for _ in range(1000)]
    arrays = arrays[::20]  # These keep the heap from shrinking by itself.
    before = psutil.Process().memory_info().rss
    release_unused_memory()
    assert before - psutil.Process().memory_info().rss > 2**16 * 500
