"""Which keys match, and the hashes that stored logs depend on."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from woodlot.monitoring.keys import NO_KEY, hash_keys
from woodlot.schema.cells import as_mixed


def hash_of(key):
    return int(hash_keys(pa.chunked_array([[key]]))[0])


def naive_hash(text):
    total, mask = 0, 2**64 - 1
    for position, byte in enumerate(text.encode(), 1):
        word = (position * 256 + byte) * 0x9E3779B97F4A7C15 & mask
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & mask
        word = (word ^ word >> 27) * 0x94D049BB133111EB & mask
        total += word ^ word >> 31
    return total & mask


def test_hashes_equal_a_naive_version_in_any_chunks():
    texts = [f"é{number}" * (number % 4) for number in range(5000)]
    hashes = hash_keys(pa.chunked_array([texts[:3], [], pa.array(texts)[3:]], pa.string()))
    assert hashes.view(np.uint64).tolist() == list(map(naive_hash, texts))


def test_each_spelling_of_a_key_has_its_hash_and_no_other_key_has():
    keys = [
        [7, 7.0, "7", " 7 ", "7.0"],
        ["007"],
        ["007.0"],
        [1.1, "1.1"],
        ["1.10"],
        ["ab"],
        ["ba"],
        ["AB"],
        [2**53 + 1, str(2**53 + 1)],
        [2**53],
        [date(2024, 3, 1), datetime(2024, 3, 1), "2024-03-01", "2024-03-01 00:00:00"],
        [datetime(2024, 3, 1, 9), "2024-03-01 09:00:00", "2024-03-01T09:00"],
    ]
    hashes = [set(map(hash_of, spellings)) for spellings in keys]
    assert all(len(each) == 1 for each in hashes)
    assert len(set.union(*hashes)) == len(keys)
    mixed = pa.chunked_array([as_mixed([7, "007", 1.1])])
    assert hash_keys(mixed).tolist() == [hash_of(7), hash_of("007"), hash_of(1.1)]


@pytest.mark.parametrize("key", [None, "", "  ", float("nan")])
def test_an_empty_cell_is_no_key(key):
    assert hash_of(key) == NO_KEY


def test_consecutive_keys_do_not_collide():
    assert len(np.unique(hash_keys(pa.chunked_array([np.arange(200_000)])))) == 200_000
