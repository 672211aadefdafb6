"""k-means for thousands of clusters over a mixed table, the same on any number of threads.

Plain k-means costs rows times clusters. A large problem is first cut into a few parts, by k-means
too, and each part gets its share of the clusters.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.resampling.space import Space
from woodlot.resampling.strategy import apportion
from woodlot.threads import serial_libraries

_MOST_PAIRS = 2_000_000
"""Rows times clusters, above which a problem is cut into parts."""
_PARTS = 16
_MOST_ITERATIONS = 50
_MOST_CODES = 32
_CELL_SECONDS = 1e-9
"""About what k-means, which cannot be interrupted, takes for each cell and cluster."""


def embed(space: Space, rows: Integers) -> Floats:
    """Points whose distances are the space's, up to one factor.

    Each of a feature's commonest codes has an axis. Its rarer codes share the origin.
    """
    axes = [space.numbers(rows), np.zeros((len(rows), 1))]
    for codes, penalty in zip(space.codes(rows).T, np.nan_to_num(space.penalties), strict=True):
        distinct, counts = np.unique(codes, return_counts=True)
        common = distinct[np.argsort(-counts, kind="stable")[:_MOST_CODES]]
        axes.append((codes[:, np.newaxis] == common) * np.sqrt(penalty / 2))
    points = np.hstack(axes, dtype=np.float64)
    points /= np.abs(points).max() or 1.0  # So that squares cannot overflow.
    return points


def cluster(points: Floats, copies: Integers, count: int, context: FitContext) -> Integers:
    """A cluster for each distinct point, which stands for `copies` rows; at most `count` in all."""
    labels = np.empty(len(points), np.int64)
    n_found, pending = 0, [(np.arange(len(points)), count)]
    with serial_libraries(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The caller sees too few clusters.
        while pending:
            members, wanted = pending.pop()
            n_parts = min(wanted, _PARTS) if wanted * len(members) > _MOST_PAIRS else wanted
            if wanted >= len(members):
                parts: Integers = np.arange(len(members))
            elif _CELL_SECONDS * n_parts * len(members) * points.shape[1] < context.seconds_left:
                parts = _k_means(points[members], copies[members], n_parts, context.seed)
            else:
                context.warn_time_limit("the resampler made rough clusters, without k-means")
                parts = _slices(points[members], n_parts)
            sizes = np.bincount(parts)
            if n_parts < wanted < len(members) and len(sizes) > 1:
                shares = 1 + apportion(wanted - len(sizes), sizes - 1)
                pending += [(members[parts == part], int(n)) for part, n in enumerate(shares)]
            else:
                labels[members] = n_found + parts
                n_found += len(sizes)
    return labels


def _slices(points: Floats, count: int) -> Integers:
    """Equally large clusters along the axis on which the points vary most."""
    ranks = points[:, points.var(axis=0).argmax()].argsort(kind="stable").argsort()
    slices: Integers = ranks * count // len(points)
    return slices


def _k_means(points: Floats, copies: Integers, count: int, seed: int) -> Integers:
    """Clusters numbered from 0, none of them empty."""
    from sklearn.cluster import KMeans  # Slow to import, and serving never needs it.

    means = KMeans(count, n_init=1, max_iter=_MOST_ITERATIONS, random_state=seed % 2**32)
    return np.unique(means.fit(points, sample_weight=copies).labels_, return_inverse=True)[1]
