"""Under-sampling: the larger classes lose rows, at random, by distance, or by clustering.

NearMiss (Mani and Zhang 2003) keeps rows according to their distance from the smallest class.

ClusterCentroids replaces a class by the centres of its k-means clusters. A centre's numbers are its
cluster's means, and its categories are the cluster's most frequent. Its booleans, dates, times and
weight are those of the cluster's most central row.
"""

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
    minority_and_majority,
    rows_of_class,
    target_class_sizes,
)
from woodlot.resampling.distance import DistanceSpace, Scale
from woodlot.resampling.neighbours import Neighbourhood, count_equal_votes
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


_MAX_PAIRS = 2_000_000
"""Above this many rows times clusters, the rows are partitioned before clustering."""
_N_PARTS = 16
_MAX_ITERATIONS = 50
_MAX_ONE_HOT_CATEGORIES = 32
_CELL_SECONDS = 1e-9
"""Estimated k-means time per cell and cluster. It cannot be interrupted once started."""


class UnderSampler(Resampler):
    """The base of the resamplers that shrink classes to a given size."""

    _sampling_type = "under-sampling"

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

    def _rows_to_keep(self, data: TrainingSet) -> list[tuple[Integers, int]]:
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
        for rows, wanted in self._rows_to_keep(data):
            shrinks = wanted < len(rows)
            kept.append(random.choice(rows, wanted, replace=self.replacement) if shrinks else rows)
        return Sample(np.sort(np.concatenate(kept)))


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
        neighbourhood = Neighbourhood(data, DistanceSpace.of(data, scaled=self.scale), context)
        minority = rows_of_class(data, minority_and_majority(data.class_sizes())[0])
        kept = [
            self._choose(neighbourhood, rows, wanted, minority) if wanted < len(rows) else rows
            for rows, wanted in self._rows_to_keep(data)
        ]
        return Sample(np.sort(np.concatenate(kept)))

    def _choose(
        self, neighbourhood: Neighbourhood, rows: Integers, wanted: int, minority: Integers
    ) -> Integers:
        if self.version == 3:
            listed = neighbourhood.within_class(
                minority, rows, self.n_neighbors_ver3, "n_neighbors_ver3"
            )
            rows = np.unique(listed.rows)
        if len(rows) < wanted:
            neighbourhood.context.warn(
                "fewer_rows",
                f"fewer rows of class {neighbourhood.label(rows)!r} lay around the smallest class "
                "than were asked for, and only those were kept; raise 'n_neighbors_ver3' for more",
            )
        found = neighbourhood.within_class(
            rows, minority, self.n_neighbors, "n_neighbors", reverse=self.version == 2
        )
        distances = np.sqrt(found.squared_distances).sum(axis=1)
        order = np.argsort(-distances if self.version == 3 else distances, kind="stable")
        return rows[order[:wanted]]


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
        space = DistanceSpace.of(data, scaled=self.scale)
        kept: list[Integers] = [np.zeros(0, np.int64)]
        sources, synthetic = [], []
        for rows, wanted in self._rows_to_keep(data):
            if wanted >= len(rows):
                kept.append(rows)
                continue
            labels, central = _cluster_rows(space, rows, wanted, context)
            if len(central) < wanted:
                context.warn(
                    "rows_copied",
                    f"class {data.classes[data.targets[rows[0]]]!r} had fewer different rows "
                    "than were asked for, so its most frequent rows are repeated",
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


def _cluster_rows(
    space: DistanceSpace, rows: Integers, count: int, context: FitContext
) -> tuple[Integers, Integers]:
    """Each row's cluster, and each cluster's most central row."""
    _, firsts, groups, copies = np.unique(
        space.hashes(rows), return_index=True, return_inverse=True, return_counts=True
    )
    points = _embed(space, rows[firsts])
    labels = _cluster_points(points, copies, count, context)
    sizes = np.bincount(labels, copies)
    distances = np.zeros(len(points))
    for axis in points.T:
        distances += (axis - (np.bincount(labels, axis * copies) / sizes)[labels]) ** 2
    return labels[groups], rows[firsts[_argmin_per_cluster(distances, labels)]]


def _embed(space: DistanceSpace, rows: Integers) -> Floats:
    """Points whose Euclidean distances are proportional to the distances in `space`.

    A feature's most frequent categories are one-hot encoded, and its rarer ones are all zeros.
    """
    axes = [space.numbers(rows), np.zeros((len(rows), 1))]
    for codes, penalty in zip(space.codes(rows).T, np.nan_to_num(space.penalties), strict=True):
        distinct, counts = np.unique(codes, return_counts=True)
        common = distinct[np.argsort(-counts, kind="stable")[:_MAX_ONE_HOT_CATEGORIES]]
        axes.append((codes[:, np.newaxis] == common) * np.sqrt(penalty / 2))
    points = np.hstack(axes, dtype=np.float64)
    points /= np.abs(points).max() or 1.0  # So that squares cannot overflow.
    return points


def _cluster_points(points: Floats, copies: Integers, count: int, context: FitContext) -> Integers:
    """Label distinct points, each weighted by `copies`, with at most `count` clusters.

    Plain k-means costs rows times clusters. A large problem is first partitioned, also by k-means,
    and each part gets clusters in proportion to its size. Threads do not affect the result.
    """
    labels = np.empty(len(points), np.int64)
    n_found, pending = 0, [(np.arange(len(points)), count)]
    with serial_libraries(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The caller warns of too few.
        while pending:
            members, wanted = pending.pop()
            n_parts = min(wanted, _N_PARTS) if wanted * len(members) > _MAX_PAIRS else wanted
            if wanted >= len(members):
                parts: Integers = np.arange(len(members))
            elif _CELL_SECONDS * n_parts * len(members) * points.shape[1] < context.seconds_left:
                parts = _k_means(points[members], copies[members], n_parts, context.seed)
            else:
                context.warn_time_limit("the resampler made rough clusters, without k-means")
                parts = _slices(points[members], n_parts)
            sizes = np.bincount(parts)
            if n_parts < wanted < len(members) and len(sizes) > 1:
                counts = 1 + apportion(wanted - len(sizes), sizes - 1)
                pending += [(members[parts == part], int(n)) for part, n in enumerate(counts)]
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
    """Cluster labels from k-means, renumbered from 0 so that no cluster is empty."""
    from sklearn.cluster import KMeans  # Slow to import, and serving never needs it.

    means = KMeans(count, n_init=1, max_iter=_MAX_ITERATIONS, random_state=seed % 2**32)
    return np.unique(means.fit(points, sample_weight=copies).labels_, return_inverse=True)[1]


def _argmin_per_cluster(values: Array, labels: Integers) -> Integers:
    """The position of each cluster's smallest value."""
    sizes = np.bincount(labels)
    positions: Integers = np.lexsort([values, labels])[np.cumsum(sizes) - sizes]
    return positions


def _centres(features: FeatureMatrix, rows: Integers, labels: Integers, central: Integers) -> Array:
    centres: Array = features.values[central]
    for feature in range(features.n_features):
        if feature in features.not_interpolated:
            continue
        column = features.values[rows, feature]
        if features.category_counts[feature]:
            centres[:, feature] = column[
                _argmin_per_cluster(-count_equal_votes(column, labels), labels)
            ]
        else:
            centres[:, feature] = _means(column, labels)
    return centres


def _means(column: Floats, labels: Integers) -> Floats:
    """Each cluster's mean, or NaN if most of its values are missing."""
    n_known = np.bincount(labels, ~np.isnan(column))
    # Dividing first cannot overflow, and the clip keeps a value that all rows share exact.
    means = np.bincount(labels, np.nan_to_num(column) / np.maximum(n_known, 1)[labels])
    lowest, highest = np.full((2, len(means)), np.nan, column.dtype)
    np.fmin.at(lowest, labels, column)
    np.fmax.at(highest, labels, column)
    means = np.clip(means, lowest, highest)
    return np.where(2 * n_known < np.bincount(labels), np.nan, means)
