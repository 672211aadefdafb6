"""Random numbers as a hash of what they are for, so they depend on no order of work."""

from numba import int64, uint64

from woodlot.runtime.jit import inline


@inline
def derive_key(key: int, index: int) -> int:
    """The key of the `index`th thing under `key`: SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = uint64(key) + (uint64(index) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    derived: int = int64(bits ^ (bits >> uint64(31)))
    return derived


@inline
def uniform(key: int, index: int) -> float:
    """The `index`th number in [0, 1) under `key`."""
    return (derive_key(key, index) & (2**53 - 1)) * 2.0**-53
