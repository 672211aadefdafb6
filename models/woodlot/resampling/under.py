"""Under-sampling: the larger classes lose rows."""

import warnings
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from sklearn.exceptions import ConvergenceWarning

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.evaluation.splits import describe_class
from woodlot.parameters import Count, Fraction, about
from woodlot.resampling.base import (
    Resampler,
    Sample,
    apportion,
    extremes,
    rows_of_class,
    target_class_sizes,
)
from woodlot.resampling.distance import Scale, Space
from woodlot.resampling.neighbours import Neighbourhood, tallies
from woodlot.runtime.threads import serial_libraries

UnderStrategy = Annotated[
    Literal["auto", "majority", "not minority", "not majority", "all"]
    | Fraction
    | dict[Any, Count],
    about(
        "Which classes shrink to the size of the smallest ('auto' is all the others); or, of "
        "two classes, the smaller one's size over the larger one's final size; or rows for "
        "each label."
    ),
]


class UnderSampler(Resampler):
    sampling_strategy: UnderStrategy = "auto"

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        wanted_by_class = target_class_sizes(self.sampling_strategy, data, growing=False)
        for label, size, wanted in zip(
            data.classes, data.class_sizes(), wanted_by_class, strict=True
        ):
            if wanted > size:
                raise InputError(
                    "invalid_parameter",
                    f"{describe_class(label, size)} and 'sampling_strategy' asks for {wanted}, but "
                    "under-sampling only drops rows; ask for fewer, or use an over-sampler",
                )

    def _quotas(self, data: TrainingSet) -> list[tuple[Integers, int]]:
        """For each class, its rows and the number to keep."""
        wanted = target_class_sizes(self.sampling_strategy, data, growing=False).tolist()
        return [(rows_of_class(data, index), count) for index, count in enumerate(wanted)]


class RandomUnderSampler(UnderSampler):
    """Keeps rows drawn at random, with their weights and in their order."""

    _reads_features: ClassVar[bool] = False

    replacement: Annotated[bool, about("Whether a row can be drawn more than once.")] = False

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        random = np.random.default_rng(context.seed)
        kept = []
        for rows, wanted in self._quotas(data):
            shrinks = wanted < len(rows)
            kept.append(random.choice(rows, wanted, replace=self.replacement) if shrinks else rows)
        return Sample(np.sort(np.concatenate(kept)))


# MERGED from woodlot.resampling.near_miss:
# NearMiss (Mani and Zhang 2003): keep rows by their distance from the smallest class.


class NearMiss(UnderSampler):
    """Keeps the rows close to the smallest class, with their weights and in their order."""

    version: Annotated[
        int,
        Field(ge=1, le=3),
        about(
            "1 keeps the rows closest to their nearest rows of the smallest class, and 2 those "
            "closest to their farthest. 3 lists the rows around each row of the smallest class, "
            "and keeps the least close of them."
        ),
    ] = 1
    n_neighbors: Annotated[
        Count, about("How many rows of the smallest class a row's mean distance is taken to.")
    ] = 3
    n_neighbors_ver3: Annotated[
        Count, about("In version 3, how many rows are listed around each of the smallest class.")
    ] = 3
    scale: Scale = True

    def _inactive_parameters(self) -> dict[str, str]:
        return {} if self.version == 3 else {"n_neighbors_ver3": "'version' 3"}

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        around = Neighbourhood(data, Space.of(data, scaled=self.scale), context)
        minority = rows_of_class(data, extremes(data.class_sizes())[0])
        kept = [
            self._choose(around, rows, wanted, minority) if wanted < len(rows) else rows
            for rows, wanted in self._quotas(data)
        ]
        return Sample(np.sort(np.concatenate(kept)))

    def _choose(
        self, around: Neighbourhood, rows: Integers, wanted: int, minority: Integers
    ) -> Integers:
        if self.version == 3:
            listed = around.within_class(minority, rows, self.n_neighbors_ver3, "n_neighbors_ver3")
            rows = np.unique(listed.rows)
        if len(rows) < wanted:
            around.context.warn(
                "fewer_rows",
                f"fewer rows of class {around.label(rows)!r} lay around the smallest class than "
                "were asked for, and only those were kept; raise 'n_neighbors_ver3' for more",
            )
        found = around.within_class(
            rows, minority, self.n_neighbors, "n_neighbors", reverse=self.version == 2
        )
        distances = np.sqrt(found.squared_distances).sum(axis=1)
        order = np.argsort(-distances if self.version == 3 else distances, kind="stable")
        return rows[order[:wanted]]


# MERGED from woodlot.resampling.clusters:
# k-means for thousands of clusters over a mixed table, the same on any number of threads.
#
# Plain k-means costs rows times clusters. A large problem is first cut into a few parts, by k-means
# too, and each part gets its share of the clusters.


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


# MERGED from woodlot.resampling.centroids:
# Under-sampling that replaces a class by the centres of its k-means clusters.
#
# A centre's numbers are its cluster's means, or gaps where most of the cluster has one, and its
# categories are the cluster's commonest. Its booleans, dates, times and weight are those of the
# cluster's most central row.


class ClusterCentroids(UnderSampler):
    """Replaces the rows of a larger class by fewer that summarise them."""

    voting: Annotated[
        Literal["auto", "soft", "hard"],
        about(
            "'soft' and 'auto' give each cluster's centre, and 'hard' its most central real row."
        ),
    ] = "auto"
    scale: Scale = True

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        space = Space.of(data, scaled=self.scale)
        kept: list[Integers] = [np.zeros(0, np.int64)]
        sources, synthetic = [], []
        for rows, wanted in self._quotas(data):
            if wanted >= len(rows):
                kept.append(rows)
                continue
            labels, central = _clusters(space, rows, wanted, context)
            if len(central) < wanted:
                context.warn(
                    "rows_copied",
                    f"class {data.classes[data.targets[rows[0]]]!r} had fewer different rows "
                    "than were asked for, so its commonest rows are repeated",
                )
            repeats = 1 + apportion(wanted - len(central), np.bincount(labels) - 1)
            if self.voting == "hard":
                kept.append(np.repeat(central, repeats))
            else:
                sources.append(np.repeat(central, repeats))
                centres = _centres(data.features, rows, labels, central)
                synthetic.append(np.repeat(centres, repeats, axis=0))
        return Sample(
            np.concatenate([np.sort(np.concatenate(kept)), *sources]),
            np.concatenate(synthetic) if synthetic else None,
        )


def _clusters(
    space: Space, rows: Integers, count: int, context: FitContext
) -> tuple[Integers, Integers]:
    """Each row's cluster, and each cluster's most central row."""
    _, firsts, groups, copies = np.unique(
        space.fingerprints(rows), return_index=True, return_inverse=True, return_counts=True
    )
    points = embed(space, rows[firsts])
    labels = cluster(points, copies, count, context)
    sizes = np.bincount(labels, copies)
    distances = np.zeros(len(points))
    for axis in points.T:
        distances += (axis - (np.bincount(labels, axis * copies) / sizes)[labels]) ** 2
    return labels[groups], rows[firsts[_least(distances, labels)]]


def _least(values: Array, labels: Integers) -> Integers:
    """The position of each cluster's least value."""
    sizes = np.bincount(labels)
    least: Integers = np.lexsort([values, labels])[np.cumsum(sizes) - sizes]
    return least


def _centres(features: FeatureMatrix, rows: Integers, labels: Integers, central: Integers) -> Array:
    centres: Array = features.values[central]
    for feature in range(features.n_features):
        column = features.values[rows, feature]
        if features.category_counts[feature]:
            centres[:, feature] = column[_least(-tallies(column, labels), labels)]
        elif feature not in features.not_interpolated:
            centres[:, feature] = _means(column, labels)
    return centres


def _means(column: Floats, labels: Integers) -> Floats:
    n_known = np.bincount(labels, ~np.isnan(column))
    # Dividing first cannot overflow, and the clip keeps a value that all rows share exact.
    means = np.bincount(labels, np.nan_to_num(column) / np.maximum(n_known, 1)[labels])
    lowest, highest = np.full((2, len(means)), np.nan, column.dtype)
    np.fmin.at(lowest, labels, column)
    np.fmax.at(highest, labels, column)
    means = np.clip(means, lowest, highest)
    return np.where(2 * n_known < np.bincount(labels), np.nan, means)
