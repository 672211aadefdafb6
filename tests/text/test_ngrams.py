"""The hashing kernel against plain Python."""

import random
import unicodedata
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from woodlot.text.ngrams import MAX_CHARACTERS, hash_array, hash_strings

TOKENS = {
    "It's GOOD, isn't it?!": "it s good isn t it ? !",
    "Straße 12b": "strasse 12b",
    "cafe\N{COMBINING ACUTE ACCENT} \N{LATIN SMALL LIGATURE FI}ne": "café fine",
    "\uff21\uff22\uff23 soft\N{SOFT HYPHEN}ware": "abc software",
    "ΟΔΟΣ Ёлка": "οδοσ ёлка",
    "हिन्दी भाषा": "हिन्दी भाषा",
    "很好吃。iPhone手机": "很|好|吃 iphone 手|机",
    "ดีมาก": "ดี|ม|า|ก",
    "좋은 제품": "좋은 제품",
    "ok👍👍 \U00020bb7野": "ok 👍 👍 \U00020bb7|野",
    "\N{COMBINING ACUTE ACCENT}a\0b": "a b",
    "...": "",
    "": "",
}
"""A bar divides tokens that have no space between them."""


def mixed(state, *values):
    for value in values:
        product = (state ^ value) * 0x9E3779B97F4A7C15 % 2**64
        state = product ^ product >> 32
    return state


def naive_buckets(tokens):
    words = [mixed(0, *map(ord, word)) for word in tokens.replace("|", " ").split()]
    words += [mixed(first, 32, second) for first, second in pairwise(words)]
    spelled = f" {tokens.replace('|', '')} "[:1000] if tokens else ""
    grams = [spelled[at : at + n] for n in (3, 4) for at in range(len(spelled) - n + 1)]
    spellings = {mixed(0, *map(ord, gram)) >> 44 for gram in grams}
    return sorted(spellings | {2**20 + (word >> 44) for word in words})


def listed(ngrams):
    ends = zip(ngrams.starts, ngrams.stops, strict=True)
    return [sorted(ngrams.buckets[start:stop].tolist()) for start, stop in ends]


@pytest.mark.parametrize(("text", "tokens"), TOKENS.items())
def test_any_script_gives_the_ngrams_of_its_tokens(text, tokens):
    assert listed(hash_strings([text])[0]) == [naive_buckets(tokens)]


def test_only_the_start_of_a_long_string_is_read():
    text = " ".join(f"w{number}" for number in range(3000))
    for long in (text, f"é{text}"):
        expected = naive_buckets(long[:MAX_CHARACTERS].strip())
        assert listed(hash_array(pa.array([long]))) == [expected]


def test_arrow_and_python_strings_agree():
    rng = random.Random(0)
    alphabet = [*"".join(TOKENS), "\ufdfa", "\U000e0041", "\U0010ffff"]
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(40))) for _ in range(300)]
    texts += ["!" * 6000, "a!" * 3000, "\ufdfa" * 6000, "A b"]
    together = listed(hash_array(pa.array(["skipped", *texts])[1:]))

    assert together == [listed(hash_strings([text])[0])[0] for text in texts]
    decomposed = [unicodedata.normalize("NFD", text) for text in texts]
    assert listed(hash_strings(decomposed)[0]) == together
    assert np.isin(hash_strings(["a\ud800"])[0].buckets, naive_buckets("a ?")).all()
