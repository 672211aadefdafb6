"""Estimated Shapley values, for a model that is not a sum of its parts.

From each background row, the columns are switched to the explained row's values one at a time, and
each is credited with the change in the output. The changes add up to the whole difference however
few orders are tried. Each order is also walked backwards, which makes the estimate exact for
interactions of two columns. Every row gets the same orders, so none depends on its batch.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.data import FeatureMatrix
from woodlot.ensembles.algebra import BLOCK_CELLS
from woodlot.predictor import Predictor, require
from woodlot.threads import run_all, spans

BACKGROUND_ROWS = 32
_MOST_STORED_ROWS = 128  # Each adds to the work of every explanation.
_ROWS_STUDIED = 2000


def made_up_rows(
    features: FeatureMatrix, feature_columns: Sequence[int], weights: Floats | None = None
) -> Floats:
    """Rows that resemble these without being any of them, so that a model can be handed out.

    Each column holds its own evenly spaced quantiles. They are dealt out in the order of random
    blends of all rows' ranks, which keeps the columns' correlations (a Gaussian copula).
    """
    random, owners = np.random.default_rng(0), np.asarray(feature_columns)
    shares = None if weights is None else weights / weights.sum()
    values = features.values[random.choice(features.n_rows, _ROWS_STUDIED, p=shares)]
    blends = random.normal(size=(BACKGROUND_ROWS, _ROWS_STUDIED))
    quantiles = ((np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * _ROWS_STUDIED).astype(int)
    background = np.empty((BACKGROUND_ROWS, len(owners)))
    for column in np.unique(owners):
        parts = np.flatnonzero(owners == column)
        ranks = rankdata(np.nan_to_num(values[:, parts[0]], nan=np.inf))
        places = (blends * (ranks - ranks.mean())).sum(axis=1).argsort(kind="stable")
        sources = ranks.argsort(kind="stable")[quantiles]
        background[np.ix_(places, parts)] = values[np.ix_(sources, parts)]
    return background


def check_background(background: Floats, category_counts: Integers) -> None:
    require(
        background.dtype == np.float64
        and background.shape[1:] == (len(category_counts),)
        and 0 < len(background) <= _MOST_STORED_ROWS
        and not np.isinf(background).any(),
        "the background rows do not fit their features",
    )
    codes, counts = np.nan_to_num(background), category_counts
    is_category = (codes >= 0) & (codes < counts) & (codes == np.floor(codes))
    require((is_category | (counts == 0)).all(), "a background row holds an unknown category")


def sampled_contributions(
    predictor: Predictor,
    values: Array,
    output: int,
    background: Floats,
    owners: Integers,
    n_threads: int,
) -> tuple[float, Floats, Floats]:
    """The baseline, the contributions (rows by input columns), and each row's output."""
    n_columns, random = int(owners.max()) + 1, np.random.default_rng(0)
    forwards = np.array([random.permutation(n_columns) for _ in background])
    # For each walk, the step at which each column is switched.
    turns = np.concatenate([forwards, n_columns - 1 - forwards])
    origins = np.concatenate([background, background])
    firsts = predictor.predict(origins, n_threads)[:, output]
    lasts = predictor.predict(values, n_threads)[:, output]
    walks, steps = np.indices((len(turns), n_columns - 1)).reshape(2, -1)

    def explain_row(row: int) -> Floats:
        along = np.empty((len(turns), n_columns + 1))
        along[:, 0], along[:, -1] = firsts, lasts[row]
        for block in spans(len(walks), 1 + BLOCK_CELLS // len(owners)):
            walk, step = walks[block], steps[block]
            mixed = np.where(turns[:, owners][walk] <= step[:, None], values[row], origins[walk])
            along[walk, step + 1] = predictor.predict(mixed)[:, output]
        credits: Floats = np.take_along_axis(np.diff(along), turns, axis=1).mean(axis=0)
        return credits

    contributions = np.array(run_all(explain_row, range(len(values)), n_threads))
    return float(firsts.mean()), contributions, lasts
