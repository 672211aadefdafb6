"""Tells what a column of strings holds: categories, names, free text or identifiers.

One rule serves files, stored datasets and data frames. It reads a sample of the distinct values,
and never the column's name or the order of its rows.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import TypeAlias

import pyarrow as pa

from woodlot.base.warnings import WarningItem
from woodlot.schema.columns import Column, Content
from woodlot.schema.counters import find_counter
from woodlot.schema.profiles import ColumnStatistics, SpillFile
from woodlot.text.ngrams import UNSPACED_SCRIPTS

_Words: TypeAlias = tuple[str, ...]

_NEARLY_ALL = 0.9
_MIN_IDENTIFIERS = 20
_MANY_CATEGORIES = 10_000
_MIN_NAMES = 30
_FEW_LABELS = 100
_LONGEST_CLOSED_LIST = 300
"""There are fewer countries, currencies or states than this."""
_MIN_SHARING, _MIN_MISSPELT = 0.5, 0.3
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 8
_MIN_WORD_LENGTH = 4
_MAX_NAME_LENGTH = 30
_MIN_VOWELS = 1 / 3
"""Of random letters 23% are vowels, and of the letters of words about 40%."""

_UNSPACED = re.compile(f"[{''.join(f'{chr(a)}-{chr(z)}' for a, z in UNSPACED_SCRIPTS)}]+")
_UNSPACED_WORD_LENGTH = 2
_ADDRESS = re.compile(r".@.+\.|://|^www\.|^(?:[A-Za-z]:\\|[.~]*/)\S+[/\\]")
"""An e-mail address, a URL or a path."""
_JSON = re.compile(r'\{\s*["}].*\}|\[\s*[-\d"{\[\]].*\]', re.DOTALL)
# Not \W, which would cut a word of an Indian script at each vowel sign.
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f]+")


def is_nearly_unique(found: ColumnStatistics, min_distinct: int = _MIN_IDENTIFIERS) -> bool:
    """Whether too few strings repeat for them to be categories."""
    fraction = _NEARLY_ALL if found.n_distinct <= _MANY_CATEGORIES else 0.5
    return found.n_distinct >= max(min_distinct, fraction * found.n_present)


def with_content(column: Column, found: ColumnStatistics) -> Column:
    """A column of strings with its `content`, and the place of any counter in its text."""
    content = _content(found)
    counter = find_counter(found.sample) if content == "free_text" else None
    return column.model_copy(update={"content": content, "counter": counter})


def with_content_of(column: Column, chunks: Iterable[pa.ChunkedArray]) -> Column:
    """`with_content`, for typed values that have no statistics yet."""
    with SpillFile() as scratch:
        found = ColumnStatistics(scratch)
        for values in chunks:
            found.add(values)
        return with_content(column, found)


def without_outdated(
    warnings: Iterable[WarningItem], columns: Iterable[Column]
) -> list[WarningItem]:
    """Release 0.1.0 warned that free text is left out, which its `content` makes untrue."""
    untrue = {("identifier", column.name) for column in columns if not column.is_left_out}
    return [each for each in warnings if (each["code"], each.get("column")) not in untrue]


def _content(found: ColumnStatistics) -> Content:
    if not found.n_present:
        return "identifiers"
    is_unique = is_nearly_unique(found)
    if not is_unique and found.n_distinct < _MIN_NAMES:
        return "categories"
    values = [_words_of(text) for text in found.sample]
    if not _differ_in_words(values):
        return "identifiers" if is_unique else "categories"
    names, n_words = _distinct(values), fmean(map(_count_words, values))
    if is_unique:
        # A few labels with nothing in common, such as one row for each state, teach nothing.
        are_labels = found.n_distinct < _FEW_LABELS and n_words < _PHRASE_WORDS
        return "identifiers" if are_labels and not _are_related(names) else "free_text"
    are_many = found.n_distinct > _LONGEST_CLOSED_LIST
    if are_many and n_words >= _SENTENCE_WORDS:
        return "free_text"
    are_names = len(names) >= _MIN_NAMES and (are_many or _are_related(names))
    return "names" if are_names else "categories"


def _words_of(text: str) -> _Words:
    """The words of a value, without its numbers, codes and addresses."""
    if _JSON.fullmatch(text):
        return ()
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    words = []
    for chunk in text.split():
        if chunk.isalpha():
            words.append(chunk)
        elif not _ADDRESS.search(chunk):
            parts = [part for part in _PUNCTUATION.split(chunk) if _is_word(part)]
            if any(map(str.isdigit, chunk)):
                # Letters beside digits are a code, unless they are several words, as in a slug.
                parts = [p for p in parts if len(p) > 2 and (p.islower() or p.istitle())]
                parts = parts if len(parts) > 1 else []
            words += parts
    return tuple(words)


def _is_word(part: str) -> bool:
    return any(map(str.isalpha, part)) and not any(map(str.isdigit, part))


def _count_words(words: _Words) -> float:
    return sum(len(word) / _UNSPACED_WORD_LENGTH if _UNSPACED.match(word) else 1 for word in words)


def _distinct(values: Iterable[_Words]) -> set[_Words]:
    return {tuple(map(str.casefold, words)) for words in values if words}


def _differ_in_words(values: Sequence[_Words]) -> bool:
    """Whether it is words that tell the values apart, unlike in "Customer 17" or "Order KXQF"."""
    worded = [words for words in values if words]
    if 2 * len(worded) < len(values):
        return False
    counts = Counter(word for words in worded for word in set(words))
    constant = {word for word, count in counts.items() if count >= _NEARLY_ALL * len(worded)}
    varying = [kept for words in worded if (kept := tuple(w for w in words if w not in constant))]
    if 2 * len(varying) < len(worded) or _are_letter_codes(varying):
        return False
    are_phrases = fmean(map(_count_words, worded)) >= _PHRASE_WORDS
    return len(_distinct(varying)) >= (2 if are_phrases else min(_MIN_IDENTIFIERS, len(values) / 2))


def _are_letter_codes(values: Sequence[_Words]) -> bool:
    """Codes are very short, or have a fixed length and cannot be pronounced."""
    codes = sorted({"".join(words) for words in values})
    if not all(map(str.isascii, codes)):
        return False
    if fmean(map(len, codes)) < _MIN_WORD_LENGTH:
        return True
    commonest = Counter(map(len, codes)).most_common(2)
    # A few values have a fixed length by chance.
    if len(codes) < _MIN_IDENTIFIERS or sum(n for _, n in commonest) < _NEARLY_ALL * len(codes):
        return False
    # A counter in letters starts with a run of As, so only the last letters are telling.
    vowels = fmean(letter in "aeiouy" for code in codes for letter in code[-2:])
    return vowels < _MIN_VOWELS


def _are_related(names: set[_Words]) -> bool:
    return _share_words(names) or _are_misspelt(names)


def _share_words(names: set[_Words]) -> bool:
    """Whether most names have a word in common with others, as job titles do."""
    counts = Counter(word for words in names for word in _units(words))
    is_shared = (any(counts[word] > 1 for word in _units(words)) for words in names)
    return fmean(is_shared) >= _MIN_SHARING


def _units(words: _Words) -> set[str]:
    """The words, with each pair of characters standing for one where there are no spaces."""
    pairs = {w[at : at + 2] for w in words if _UNSPACED.match(w) for at in range(len(w) - 1)}
    return pairs.union(words)


def _are_misspelt(names: set[_Words]) -> bool:
    """Whether many names are one edit from another, which deleting a letter from each shows."""
    texts = [text for text in map("".join, names) if len(text) <= _MAX_NAME_LENGTH]
    shortened = [
        {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}
        for text in texts
        if len(text) > _MIN_WORD_LENGTH
    ]
    counts = Counter(form for forms in shortened for form in forms)
    n_close = sum(any(counts[form] > 1 for form in forms) for forms in shortened)
    return n_close >= _MIN_MISSPELT * len(names)
