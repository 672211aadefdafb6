"""Many weighted ridge regressions on one tf-idf matrix, solved together.

The solver is dual coordinate descent, as in LIBLINEAR. Each fold and each class is a column with
its own weights and targets, so one pass over the n-grams serves them all.
"""

import math

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import kernel
from woodlot.text.ngrams import Ngrams

_VECTOR_WIDTH = 8


class Ridges:
    """Minimises sum(weights * (targets - X @ w) ** 2) + alpha * w @ w for each column.

    `strings` holds terms. The last two entries of `idf` are for unknown n-grams, which add to a
    string's length but get no coefficient. There is no intercept.
    """

    def __init__(self, strings: Ngrams, idf: Array, targets: Array, weights: Array) -> None:
        self._strings, self._idf, self._n_columns = strings, idf, targets.shape[1]
        padding = ((0, 0), (0, -self._n_columns % _VECTOR_WIDTH))
        self._targets = np.pad(targets.astype(np.float32, copy=False), padding)
        self._weights = np.pad(weights.astype(np.float32, copy=False), padding)
        self._duals, self._fitted = np.zeros_like(self._targets), np.zeros_like(self._targets)
        self._coefficients = np.zeros((len(idf) - 2, self._targets.shape[1]), np.float32)
        self._random = np.random.default_rng(0)

    @property
    def coefficients(self) -> Array:
        """Terms by columns, multiplied by each term's idf."""
        return self._coefficients[:, : self._n_columns]

    def descend(self, alpha: float, n_passes: int) -> None:
        """Continue from the current solution, which may be that of another `alpha`."""
        for _ in range(n_passes):
            self._pass(self._random.permutation(len(self._targets)), alpha)

    def predict(self) -> Array:
        """Strings by columns. That includes the strings that have no weight in a column."""
        self._pass(np.arange(len(self._targets)), 0.0)
        return self._fitted[:, : self._n_columns]

    def _pass(self, order: Integers, alpha: float) -> None:
        problem = self._strings, self._idf, self._targets, self._weights
        _pass(*problem, order, alpha, self._duals, self._coefficients, self._fitted)


@kernel
def _pass(
    strings: Ngrams,
    idf: Array,
    targets: Array,
    weights: Array,
    order: Integers,
    alpha: float,
    duals: Array,
    coefficients: Array,
    fitted: Array,
) -> None:
    """Solve for each string's dual variables in turn. With an `alpha` of 0, only predict."""
    n_terms, n_columns = coefficients.shape
    for string in order:
        terms = strings.buckets[strings.starts[string] : strings.stops[string]]
        row, known, unknown = fitted[string], 0.0, 0.0
        for column in range(n_columns):
            row[column] = 0
        for term in terms:
            if term >= n_terms:
                unknown += idf[term] ** 2
                continue
            known += idf[term] ** 2
            for column in range(n_columns):
                row[column] += coefficients[term, column]
        if not known:
            continue
        scale = 1 / math.sqrt(known + unknown)
        for column in range(n_columns):
            row[column] *= scale
        if not alpha:
            continue
        for column in range(n_columns):  # The row now becomes the steps.
            weight, residual = weights[string, column], targets[string, column] - row[column]
            gradient = weight * residual - alpha * duals[string, column]
            step = gradient / (weight * known * scale**2 + alpha)
            duals[string, column] += step
            row[column] = step * scale
        for term in terms:
            if term < n_terms:
                square = idf[term] * idf[term]
                for column in range(n_columns):
                    coefficients[term, column] += square * row[column]
