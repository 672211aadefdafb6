"""`Texts`: a column of strings, in which each distinct string is hashed once for all folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Integers
from woodlot.text.ngrams import MAX_CHARACTERS, Ngrams, hash_array, max_ngrams

_MAX_KEPT_NGRAMS = 2**25
"""A corpus that may have more is hashed again whenever it is read, a batch at a time."""
_NGRAMS_PER_BATCH = 2**22


class Corpus:
    """Distinct strings, which are known by their positions."""

    def __init__(self, strings: pa.Array) -> None:
        self.strings = strings
        self.lengths: Integers = pc.utf8_length(strings).to_numpy()
        self.sizes = max_ngrams(np.minimum(self.lengths, MAX_CHARACTERS)) // 2
        """About how many n-grams each string has."""
        self._kept: Ngrams | None = None

    def keep_ngrams(self) -> None:
        """Hash every string now if the result is small enough, since they will be read often."""
        if self._kept is None and self.sizes.sum() <= _MAX_KEPT_NGRAMS:
            self._kept = self.ngrams(np.arange(len(self.strings)))

    def batches(self, positions: Integers) -> Iterator[tuple[slice, Ngrams]]:
        """Runs of `positions` with their n-grams, in bounded memory."""
        batch_of = self.sizes[positions].cumsum() // _NGRAMS_PER_BATCH
        starts = np.flatnonzero(np.diff(batch_of, prepend=-1)).tolist()
        for start, stop in pairwise([*starts, len(positions)]):
            part, kept = positions[start:stop], self._kept
            ngrams = kept.take(part) if kept else hash_array(self.strings.take(part))
            yield slice(start, stop), ngrams

    def ngrams(self, positions: Integers) -> Ngrams:
        """The n-grams of these strings, all at once."""
        if self._kept:
            return self._kept.take(positions)
        buckets, sizes = np.empty(0, np.int32), np.zeros(len(positions), np.int64)
        for part, ngrams in self.batches(positions):
            sizes[part] = ngrams.stops - ngrams.starts
            # Growing in place takes half the memory that concatenating the batches would.
            buckets.resize(len(buckets) + len(ngrams.buckets), refcheck=False)
            buckets[len(buckets) - len(ngrams.buckets) :] = ngrams.buckets
        stops = sizes.cumsum()
        return Ngrams(buckets, stops - sizes, stops)


@dataclass(frozen=True, eq=False)
class Texts:
    """Rows that each hold one of a corpus's strings, or none."""

    corpus: Corpus
    positions: Integers
    """Each row's position in the corpus, or -1 if it is missing."""

    @classmethod
    def of(cls, values: pa.ChunkedArray) -> Self:
        encoded = pc.dictionary_encode(values.cast(pa.large_string())).combine_chunks()
        return cls(Corpus(encoded.dictionary), encoded.indices.fill_null(-1).to_numpy())

    def take(self, rows: Integers) -> "Texts":
        return Texts(self.corpus, self.positions[rows])

    @cached_property
    def distinct(self) -> tuple[Integers, Integers]:
        """The positions that occur, in the order of the rows, and each row's index among them.

        A missing row has the index after the last.
        """
        encoded = pa.array(self.positions, mask=self.positions < 0).dictionary_encode()
        present = encoded.dictionary.to_numpy()
        return present, encoded.indices.fill_null(len(present)).to_numpy()
