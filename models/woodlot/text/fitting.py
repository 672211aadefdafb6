"""Learns a text column's features: ridge scores of the target, and a few SVD components.

A training row's scores come from the ridge of the fold that held it out, so trees see scores that
are as good as those of new rows, and no better. A score has no intercept, because a fold's mean
would tell trees about the targets that the fold left out.

Rows with the same string are solved as one. Time and memory are bounded by learning from a sample
of the strings and by keeping only the commonest n-grams.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.runtime.jit import kernel
from woodlot.runtime.threads import serial_libraries
from woodlot.text.corpus import Texts
from woodlot.text.model import TextModel, Vocabulary
from woodlot.text.ngrams import FIRST_WORD_BUCKET, N_BUCKETS, Ngrams
from woodlot.text.ridge import Ridges

MAX_SCORES = 100
"""With more classes than this, classes share scores."""

_ALPHAS = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
_DEFAULT_ALPHA = 3.0
_PASSES_PER_ALPHA = 3
_WORD_WEIGHT = 2.0
"""Multiplies the idf of word n-grams, which the character n-grams would otherwise drown."""
_TARGET_RANGE, _MAX_TARGET = 3.0, 10.0
"""An amount is compressed beyond this many median absolute deviations, and clipped at ten times
as many."""

_MAX_TERMS, _MAX_COEFFICIENTS = 2**18, 2**21
"""They keep a column's model under 10 MB."""
_MAX_NGRAMS, _MAX_WORK, _MIN_WORK = 2**25, 2**30, 2**25
"""Limits on the sample. Its work is its n-grams times the ridges that are solved."""
_WORK_PER_SECOND = 1e8
_MIN_STRING_SIZE = 64
"""A string counts as at least this many n-grams, which bounds the solver's dense arrays."""
_MAX_SVD_NGRAMS, _MAX_SVD_TERMS = 2**18, 2**12


def count_scores(n_classes: int) -> int:
    return min(n_classes, MAX_SCORES) if n_classes > 2 else 1


def fit_text(
    texts: Texts,
    data: TrainingSet,
    splits: Sequence[tuple[Integers, Integers]],
    n_components: int,
    context: FitContext,
) -> tuple[TextModel, Floats]:
    """The model for new rows, and the training rows' scores followed by their components.

    A row that no split holds out, as in the earliest period, gets missing scores.
    """
    n_scores = count_scores(data.n_classes)
    texts.corpus.keep_ngrams()
    sample = _sample(texts, data, (len(splits) + 1) * n_scores, context)
    ngrams = texts.corpus.ngrams(sample)
    vocabulary = _vocabulary(ngrams, _MAX_COEFFICIENTS // (n_scores + n_components))
    strings = vocabulary.terms(ngrams)
    del ngrams
    components = _components(strings, vocabulary.idf, n_components)

    # The last entry serves the missing rows, whose position is -1.
    in_sample = np.full(len(texts.corpus.strings) + 1, -1)
    in_sample[sample] = np.arange(len(sample))
    totals = _Totals(data, in_sample[texts.positions], len(sample), splits)
    ridges = _best_ridges(strings, vocabulary.idf, totals, data.in_time_order, context)

    def model_of(fold: int) -> TextModel:
        return TextModel(vocabulary, np.hstack([ridges[:, fold], components]))

    features = np.full((data.n_rows, n_scores + n_components), np.nan)
    is_held_out = np.zeros(data.n_rows, bool)
    for fold, (_, rows) in enumerate(splits):
        features[rows], is_held_out[rows] = model_of(fold).transform(texts.take(rows)), True
    model, others = model_of(-1), np.flatnonzero(~is_held_out)
    features[others, n_scores:] = model.transform(texts.take(others))[:, n_scores:]
    return model, features


def _sample(texts: Texts, data: TrainingSet, n_ridges: int, context: FitContext) -> Integers:
    """The corpus's strings to learn from, in random order. Heavy rows and rare classes go first."""
    rows = np.flatnonzero(data.weights > 0)
    positions, index_of_row = texts.take(rows).distinct
    priorities: Array = data.weights[rows]
    if data.n_classes and not data.in_time_order:  # Later targets must not pick earlier rows.
        priorities = priorities / data.class_totals()[data.targets[rows]]
    priorities = np.bincount(index_of_row, priorities)[: len(positions)]
    draws = 1 - np.random.default_rng(context.seed).random(len(positions))
    positions = positions[np.argsort(-priorities / draws, kind="stable")]
    sizes = np.maximum(texts.corpus.sizes[positions], _MIN_STRING_SIZE).cumsum()
    wanted = sizes <= min(_MAX_NGRAMS, _MAX_WORK // n_ridges)
    affordable = max(_MIN_WORK, context.seconds_left * _WORK_PER_SECOND)
    in_time = wanted & (sizes * max(n_ridges, _MAX_WORK // _MAX_NGRAMS) <= affordable)
    if in_time.sum() < wanted.sum():
        context.warn_time_limit("text features were learnt from a sample of the rows")
    return positions[: in_time.sum()]


def _vocabulary(ngrams: Ngrams, max_terms: int) -> Vocabulary:
    """The n-grams that occur in most strings, with scikit-learn's smoothed idf."""
    counts = np.zeros(N_BUCKETS, np.int32)
    _count(ngrams, counts)
    buckets = np.flatnonzero(counts > 0)
    if len(buckets) > (max_terms := min(max_terms, _MAX_TERMS)):
        buckets = np.sort(buckets[np.argsort(-counts[buckets], kind="stable")[:max_terms]])
    # An unknown n-gram counts as seen once, as it does in a held-out string that alone has it.
    n_strings = np.append(counts[buckets], [1, 1])
    idf = 1 + np.log((1 + max(1, len(ngrams.starts))) / (1 + n_strings))
    idf[np.append(buckets >= FIRST_WORD_BUCKET, [False, True])] *= _WORD_WEIGHT
    return Vocabulary(buckets.astype(np.int32), idf.astype(np.float32))


@kernel
def _count(ngrams: Ngrams, counts: Array) -> None:
    for string in range(len(ngrams.starts)):
        for bucket in ngrams.buckets[ngrams.starts[string] : ngrams.stops[string]]:
            counts[bucket] += 1


class _Totals:
    """Each string's weight and mean target, in each fold's training rows and held-out rows.

    Weights are strings by folds, and means are strings by folds by scores. An extra, last fold
    trains on all rows. Each fold's targets are centred and scaled by its own training rows.
    """

    def __init__(
        self,
        data: TrainingSet,
        string_of_row: Integers,
        n_strings: int,
        splits: Sequence[tuple[Integers, Integers]],
    ) -> None:
        everything = np.flatnonzero(data.weights > 0)
        shape = n_strings, len(splits) + 1, count_scores(data.n_classes)
        self.weights, self.held_out_weights = np.zeros((2, *shape[:2]), np.float32)
        self.means, self.held_out_means = np.zeros((2, *shape), np.float32)
        for fold, split in enumerate([*splits, (everything, everything[:0])]):
            training, held_out = (rows[string_of_row[rows] >= 0] for rows in split)
            if not len(training):
                continue
            targets, unit = _targets(data, training), data.weights[training].mean()
            centre = data.weights[training] / unit @ targets[training] / len(training)
            sides = (self.weights, self.means), (self.held_out_weights, self.held_out_means)
            for rows, (weights, means) in zip((training, held_out), sides, strict=True):
                cells = data.weights[rows] / unit, (string_of_row[rows], rows)
                members = csr_array(cells, shape=(n_strings, data.n_rows))
                weights[:, fold] = sums = members.sum(axis=1)
                divisors = np.where(sums > 0, sums, 1)[:, None]
                means[:, fold] = (members @ targets).toarray() / divisors - centre


def _targets(data: TrainingSet, training: Integers) -> csr_array:
    """Rows by scores: what the ridges estimate."""
    targets = data.targets
    if data.n_classes > 2:
        rows, (laps, scores) = np.arange(data.n_rows), np.divmod(targets, MAX_SCORES)
        # A class beyond the last score is a difference of two scores that no other class has.
        second = (scores + laps) % MAX_SCORES
        cells = np.append(np.ones(len(rows)), -np.sign(laps))
        shape = data.n_rows, count_scores(data.n_classes)
        return csr_array((cells, (np.tile(rows, 2), np.append(scores, second))), shape=shape)
    if data.n_classes:
        return csr_array((targets == data.positive_index)[:, None], dtype=np.float64)
    # A few huge amounts would otherwise decide every coefficient.
    deviations = targets - np.median(targets[training])
    sizes = np.abs(deviations[training])
    scale = _TARGET_RANGE * np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    return csr_array(np.arcsinh((deviations / scale).clip(-_MAX_TARGET, _MAX_TARGET))[:, None])


def _best_ridges(
    strings: Ngrams, idf: Array, totals: _Totals, in_time_order: bool, context: FitContext
) -> Array:
    """Terms by folds by scores. The penalty is lowered for as long as the held-out error falls.

    If no penalty beats predicting the mean, the text is noise and the coefficients are zero.
    """
    n_strings, n_folds, n_scores = totals.means.shape
    targets = totals.means.reshape(n_strings, n_folds * n_scores)
    ridges = Ridges(strings, idf, targets, totals.weights.repeat(n_scores, axis=1))
    # In time order, only earlier periods may choose a fold's penalty.
    judges = np.tri(n_folds, k=-1) if in_time_order else np.ones((n_folds, n_folds))
    is_judged = (judges * totals.held_out_weights.any(axis=0)).any(axis=1)

    def errors_of(predicted: Array) -> Array:
        squares = ((predicted - totals.held_out_means) ** 2).sum(axis=2)
        by_fold = (squares * totals.held_out_weights).sum(axis=0, dtype=np.float64)
        return np.asarray((judges * by_fold).sum(axis=1))

    best = np.zeros((len(idf) - 2, n_folds, n_scores), np.float32)
    least, is_improving = errors_of(np.zeros(1, np.float32)), np.ones(n_folds, bool)
    for alpha in _ALPHAS:
        ridges.descend(alpha, _PASSES_PER_ALPHA)
        errors = errors_of(ridges.predict().reshape(totals.means.shape))
        is_better = is_improving & np.where(is_judged, errors < least, alpha >= _DEFAULT_ALPHA)
        np.copyto(best, ridges.coefficients.reshape(best.shape), where=is_better[:, None])
        least = np.where(is_better, errors, least)
        # Strong penalties differ so little on a small table that one miss does not end the search.
        is_improving &= is_better | (alpha > _DEFAULT_ALPHA)
        if not is_improving.any():
            break
    return best


def _components(strings: Ngrams, idf: Array, n_components: int) -> Array:
    """Terms by components: a truncated SVD of the first strings and their commonest terms."""
    components = np.zeros((len(idf) - 2, n_components), np.float32)
    stops = strings.stops[strings.stops <= _MAX_SVD_NGRAMS]
    if not (n_components and stops.any()):
        return components
    terms, sizes = strings.buckets[: stops[-1]], np.diff(stops, prepend=0)
    string_of = np.arange(len(stops)).repeat(sizes)
    values = idf[terms] / np.sqrt(np.bincount(string_of, idf[terms] ** 2))[string_of]
    counts = np.bincount(terms, minlength=len(idf))[:-2]
    common = np.argsort(-counts, kind="stable")[:_MAX_SVD_TERMS]
    matrix = csr_array((values, terms, np.append(0, stops)), (len(stops), len(idf)))[:, common]
    with serial_libraries():
        _, strengths, axes = randomized_svd(matrix, n_components, n_iter=2, random_state=0)
    axes[strengths < 1e-6] = 0  # Few strings have fewer components.
    components[common, : len(axes)] = axes.T * idf[common, None]
    return components
