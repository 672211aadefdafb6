"""`TextModel`: features that are linear in a string's tf-idf vector, and so in its n-grams.

The vector holds the idf of each n-gram that occurs, however often, and is scaled to length 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.predictor import require
from woodlot.runtime.jit import kernel
from woodlot.text.corpus import Texts
from woodlot.text.ngrams import FIRST_WORD_BUCKET, N_BUCKETS, Ngrams


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The n-grams that a model knows, by their hashes. It holds no words."""

    buckets: Integers
    """Ascending. An n-gram's index here is its term."""
    idf: Array
    """float32, for each term, and then for an unknown character n-gram and an unknown word."""

    def terms(self, ngrams: Ngrams) -> Ngrams:
        """The strings with terms in place of buckets, one after the other."""
        sizes = ngrams.stops - ngrams.starts
        stops = sizes.cumsum()
        terms = np.empty(stops[-1] if len(stops) else 0, np.int32)
        _find_terms(ngrams, self.buckets, *self._directory, terms)
        return Ngrams(terms, stops - sizes, stops)

    @cached_property
    def _directory(self) -> tuple[Integers, int]:
        """Where the buckets with each prefix start, and the shift that leaves a bucket's prefix."""
        shift = max(0, (N_BUCKETS // (2 * len(self.buckets) + 1)).bit_length() - 1)
        prefixes = np.bincount(self.buckets >> shift, minlength=N_BUCKETS >> shift)
        return np.append(0, prefixes.cumsum()).astype(np.int32), shift


@dataclass(frozen=True, eq=False)
class TextModel:
    vocabulary: Vocabulary
    coefficients: Array
    """float32, terms by features, and already multiplied by each term's idf."""

    def check(self, n_features: int) -> None:
        """Reject a loaded model that a kernel could not read safely."""
        buckets, idf, values = self.vocabulary.buckets, self.vocabulary.idf, self.coefficients
        require(
            buckets.dtype == np.int32
            and idf.dtype == values.dtype == np.float32
            and buckets.shape == (buckets.size,)
            and idf.shape == (buckets.size + 2,)
            and values.shape == (buckets.size, n_features)
            and (np.diff(buckets.astype(np.int64), prepend=-1, append=N_BUCKETS) > 0).all()
            and (np.isfinite(idf) & (idf >= 1)).all()
            and np.isfinite(values).all(),
            "the n-grams of a text column are invalid",
        )

    def transform(self, texts: Texts) -> Floats:
        """Rows by features, with NaN for a missing row."""
        positions, index_of_row = texts.distinct
        features = np.full((len(positions) + 1, self.coefficients.shape[1]), np.nan)
        for part, ngrams in texts.corpus.batches(positions):
            features[part] = self.features_of(ngrams)
        return features[index_of_row]

    def features_of(self, ngrams: Ngrams) -> Floats:
        features = np.zeros((len(ngrams.starts), self.coefficients.shape[1]))
        _project(self.vocabulary.terms(ngrams), self.vocabulary.idf, self.coefficients, features)
        return features


@kernel
def _find_terms(ngrams: Ngrams, known: Array, directory: Array, shift: int, terms: Array) -> None:
    count = 0
    for string in range(len(ngrams.starts)):
        for bucket in ngrams.buckets[ngrams.starts[string] : ngrams.stops[string]]:
            term = len(known) + (bucket >= FIRST_WORD_BUCKET)
            for candidate in range(directory[bucket >> shift], directory[(bucket >> shift) + 1]):
                term = candidate if known[candidate] == bucket else term
            terms[count] = term
            count += 1


@kernel
def _project(strings: Ngrams, idf: Array, coefficients: Array, features: Floats) -> None:
    for string in range(len(strings.starts)):
        sums, squares = features[string], 0.0
        for term in strings.buckets[strings.starts[string] : strings.stops[string]]:
            squares += np.float64(idf[term]) ** 2
            if term < len(coefficients):
                for feature in range(len(sums)):
                    sums[feature] += coefficients[term, feature]
        for feature in range(len(sums) if squares else 0):
            sums[feature] /= math.sqrt(squares)
