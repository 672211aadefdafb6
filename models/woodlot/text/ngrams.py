"""Splits strings into tokens, and hashes their word 1-2-grams and character 3-4-grams.

A token is a word, a symbol such as "!" or an emoji, or one character of a script that is written
without spaces. Combining marks stay with their character. Other punctuation only separates tokens.

Archives store the hashes, so a change here must raise the archive's format version.
"""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline, kernel

MAX_CHARACTERS = 5_000
"""The rest of a longer string is not read."""
_MAX_SPELLED = 1_000
"""Character n-grams come from only this many characters. In a long text, words say enough."""
_HASH_BITS = 21
N_BUCKETS = 2**_HASH_BITS
FIRST_WORD_BUCKET = N_BUCKETS // 2
"""Character n-grams are hashed below this bucket, and word n-grams from it up."""

_SEPARATOR, _LETTER, _MARK, _UNSPACED, _SYMBOL, _IGNORED = range(6)
_N_LISTED, _END_OF_HAN = 0x20000, 0x40000
"""The two planes between these are Han. The planes after them hold no visible characters."""
UNSPACED_SCRIPTS = (
    (0x0E00, 0x0FFF),  # Thai, Lao and Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le and New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x3005, 0x31FF),  # Kana and Bopomofo
    (0x3400, 0xA4CF),  # Han and Yi
    (0xA980, 0xA9DF),  # Javanese
    (0xF900, 0xFAFF),  # Han
    (_N_LISTED, _END_OF_HAN - 1),  # Han
)
"""The first and last code points of the scripts that put no spaces between words."""
_SPACE = ord(" ")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Ngrams(NamedTuple):
    """The distinct n-grams of some strings. String i has `buckets[starts[i] : stops[i]]`."""

    buckets: Integers
    starts: Integers
    stops: Integers

    def take(self, strings: Integers | slice) -> "Ngrams":
        return Ngrams(self.buckets, self.starts[strings], self.stops[strings])


class Tokens(NamedTuple):
    """The working arrays of the kernel. Afterwards they describe the last string."""

    characters: Integers
    """The tokens' code points, with a space around each word and each unspaced run, then 0."""
    token_of: Integers
    """For each of `characters`, its token. A space has the token that follows it."""
    first: Integers
    last: Integers
    """For each n-gram, the first and the last token that it covers."""
    seen: Integers
    """A hash set of the string's buckets."""


def normalised(text: str) -> str:
    """The part of a string that is read, with one form for all its cases and widths."""
    return unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()[:MAX_CHARACTERS]


def max_ngrams(lengths: Integers) -> Integers:
    """An upper bound on the n-grams of normalised strings of these lengths."""
    # Every character may be a token, with a space after it.
    bounds: Integers = 2 * lengths + 2 * np.minimum(2 * lengths + 1, _MAX_SPELLED)
    return bounds


def hash_strings(texts: Sequence[str]) -> tuple[Ngrams, Tokens]:
    """The n-grams of a few Python strings."""
    encoded = [normalised(text).encode(errors="replace") for text in texts]
    offsets = np.array([0, *map(len, encoded)]).cumsum()
    return _hash(np.frombuffer(b"".join(encoded), np.uint8), offsets)


def hash_array(texts: pa.Array) -> Ngrams:
    """The same for an Arrow array without nulls. ASCII strings are read where they are."""
    texts = texts.cast(pa.large_string())
    is_other = pc.invert(pc.string_is_ascii(texts))
    if others := texts.filter(is_other).to_pylist():
        texts = pc.replace_with_mask(texts, is_other, pa.array(map(normalised, others), texts.type))
    _, bounds, text = texts.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(texts) + 1, 8 * texts.offset).copy()
    utf8 = np.frombuffer(text or b"", np.uint8)
    utf8.flags.writeable = False  # As for bytes, so that the kernel is compiled once.
    ngrams = _hash(utf8, offsets)[0]
    return ngrams._replace(buckets=ngrams.buckets.copy())  # Frees the unused part of the buffer.


def _hash(utf8: Array, offsets: Integers) -> tuple[Ngrams, Tokens]:
    lengths = np.minimum(offsets[1:] - offsets[:-1], MAX_CHARACTERS)
    bounds = max_ngrams(lengths)
    longest = int(bounds.max(initial=0)) + 2
    tokens = Tokens._make([*np.empty((4, longest), np.int32), np.empty(8 * longest, np.int32)])
    buckets, ends = np.empty(bounds.sum(), np.int32), np.zeros(len(offsets), np.int64)
    _hash_all(utf8, offsets, _character_classes(), tokens, buckets, ends)
    return Ngrams(buckets[: ends[-1]], ends[:-1], ends[1:]), tokens


def is_unspaced(character: str) -> bool:
    return _class_of(ord(character)) == _UNSPACED


def is_ignored(character: str) -> bool:
    """Whether tokenising skips a character, as it does a joiner or a soft hyphen."""
    return _class_of(ord(character)) == _IGNORED


def _class_of(point: int) -> int:
    if point < _N_LISTED:
        return int(_character_classes()[point])
    return _UNSPACED if point < _END_OF_HAN else _IGNORED


@functools.cache
def _character_classes() -> Array:
    categories = np.array([unicodedata.category(chr(point)) for point in range(_N_LISTED)])
    major = categories.astype("U1")
    classes = np.full(_N_LISTED, _SEPARATOR, np.uint8)
    # An unassigned code point is most likely a letter of a later Unicode version.
    classes[np.isin(major, ["L", "N"]) | np.isin(categories, ["Cn", "Co"])] = _LETTER
    for first, last in UNSPACED_SCRIPTS:
        script = classes[first : last + 1]
        script[script == _LETTER] = _UNSPACED
    classes[major == "M"] = _MARK
    classes[major == "S"] = classes[list(b"!?%#@")] = classes[0x1F300:0x1FB00] = _SYMBOL
    # Joiners, soft hyphens and variation selectors change only how a text is drawn.
    classes[categories == "Cf"] = classes[0xFE00:0xFE10] = _IGNORED
    classes[ord("\N{ZERO WIDTH SPACE}")] = _SEPARATOR
    return classes


@kernel
def _hash_all(
    utf8: Array, offsets: Integers, classes: Array, tokens: Tokens, buckets: Array, ends: Array
) -> None:
    for string in range(len(offsets) - 1):
        length = _tokenise(utf8[offsets[string] : offsets[string + 1]], classes, tokens)
        found = buckets[ends[string] :]
        count = _hash_spellings(tokens, length, found, _hash_words(tokens, length, found))
        ends[string + 1] = ends[string] + _drop_repeats(tokens, found, count)


@inline
def _tokenise(utf8: Array, classes: Array, tokens: Tokens) -> int:
    """Fill `characters` and `token_of`, and return their length. `utf8` must be valid."""
    at, length, token, previous = 0, 0, -1, _SEPARATOR
    for _ in range(MAX_CHARACTERS):
        if at >= len(utf8):
            break
        point, at = _decode(utf8, at)
        kind = _UNSPACED if point < _END_OF_HAN else _IGNORED
        if point < _N_LISTED:
            kind = classes[point]
        if kind == _SEPARATOR:
            previous = kind
        if kind in (_SEPARATOR, _IGNORED) or (kind == _MARK and previous == _SEPARATOR):
            continue
        if kind != _MARK:
            if kind != _LETTER or previous != _LETTER:
                token += 1
            if kind != previous or kind == _SYMBOL:
                tokens.characters[length], tokens.token_of[length] = _SPACE, token
                length += 1
            previous = kind
        tokens.characters[length], tokens.token_of[length] = point, token
        length += 1
    tokens.characters[length], tokens.token_of[length] = _SPACE, token + 1
    tokens.characters[length + 1] = 0
    return length + 1


@inline
def _decode(utf8: Array, at: int) -> tuple[int, int]:
    """The code point at this byte, in lower case if it is ASCII, and where the next one starts."""
    lead = int(np.int64(utf8[at]))
    if lead < 0x80:
        return lead + 32 if 65 <= lead <= 90 else lead, at + 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    point = lead & (0x7F >> size)
    for following in range(at + 1, at + size):
        point = point << 6 | utf8[following] & 0x3F
    return point, at + size


@inline
def _hash_words(tokens: Tokens, length: int, found: Array) -> int:
    count, word, before = 0, np.uint64(0), np.uint64(0)
    for at in range(1, length - 1):
        if tokens.characters[at] == _SPACE:
            continue
        word, token = _mix(word, tokens.characters[at]), tokens.token_of[at]
        if tokens.token_of[at + 1] == token:
            continue
        found[count] = FIRST_WORD_BUCKET + _bucket(word)
        tokens.first[count] = tokens.last[count] = token
        count += 1
        if token:
            found[count] = FIRST_WORD_BUCKET + _bucket(_mix(_mix(before, _SPACE), word))
            tokens.first[count], tokens.last[count] = token - 1, token
            count += 1
        word, before = np.uint64(0), word
    return count


@inline
def _hash_spellings(tokens: Tokens, length: int, found: Array, count: int) -> int:
    """Add the character n-grams, which also run across the space between two words."""
    characters, length = tokens.characters, min(length, _MAX_SPELLED)
    for start in range(length - 2):
        hashed = _mix(_mix(np.uint64(0), characters[start]), characters[start + 1])
        for end in range(start + 2, min(start + 4, length)):
            hashed = _mix(hashed, characters[end])
            found[count], tokens.first[count] = _bucket(hashed), tokens.token_of[start]
            tokens.last[count] = tokens.token_of[end] - (characters[end] == _SPACE)
            count += 1
    return count


@inline
def _drop_repeats(tokens: Tokens, found: Array, count: int) -> int:
    """Keep the first occurrence of each bucket, and return how many that leaves."""
    size, n_kept = 1, 0
    while size < 4 * count:
        size *= 2
    for slot in range(size):
        tokens.seen[slot] = -1
    for at in range(count):
        bucket = found[at]
        slot = bucket & (size - 1)
        while tokens.seen[slot] >= 0 and tokens.seen[slot] != bucket:
            slot = (slot + 1) & (size - 1)
        found[n_kept] = bucket
        tokens.first[n_kept], tokens.last[n_kept] = tokens.first[at], tokens.last[at]
        n_kept += tokens.seen[slot] < 0
        tokens.seen[slot] = bucket
    return n_kept


@inline
def _mix(hashed: np.uint64, value: int | np.uint64) -> np.uint64:
    product = (hashed ^ np.uint64(value)) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@inline
def _bucket(hashed: np.uint64) -> np.int64:
    return np.int64(hashed >> np.uint64(65 - _HASH_BITS))
