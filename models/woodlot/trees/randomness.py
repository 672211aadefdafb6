"""Counter-based random numbers for kernels.

A number is a hash of a key and an index, such as a tree's seed and a row. There is no generator
state, so results do not depend on the number of threads or the order of their work.
"""

from numba import int64, uint64

from woodlot.runtime.jit import inline


@inline
def derive_key(key: int, index: int) -> int:
    """The `index`th subkey of `key`, by SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = uint64(key) + (uint64(index) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    derived: int = int64(bits ^ (bits >> uint64(31)))
    return derived


@inline
def uniform(key: int, index: int) -> float:
    """The `index`th uniform number in [0, 1) of the stream that `key` names."""
    return (derive_key(key, index) & (2**53 - 1)) * 2.0**-53
