"""Under-sampling that replaces a class by the centres of its k-means clusters.

A centre's numbers are its cluster's means, or gaps where most of the cluster has one, and its
categories are the cluster's commonest. Its booleans, dates, times and weight are those of the
cluster's most central row.
"""

from typing import Annotated, Literal

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.parameters import about
from woodlot.resampling.clusters import cluster, embed
from woodlot.resampling.neighbourhood import tallies
from woodlot.resampling.sample import Sample
from woodlot.resampling.space import Scale, Space
from woodlot.resampling.strategy import apportion
from woodlot.resampling.under import UnderSampler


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
