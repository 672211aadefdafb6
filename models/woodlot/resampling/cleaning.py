"""Cleaning resamplers, which drop rows whose neighbours are of another class.

The rules are Tomek's links (1976) and Wilson's editing (1972). Batista, Prati and Monard (2004)
apply them after SMOTE. A class that would lose every row is left whole, with a warning.
"""

from typing import Annotated, Any, Literal

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.parameters import Count, about
from woodlot.resampling.base import Resampler, Sample, named_classes
from woodlot.resampling.distance import DistanceSpace, Scale
from woodlot.resampling.neighbours import Neighbourhood, most_frequent
from woodlot.resampling.over import SMOTE
from woodlot.schema import find_label

NNeighbors = Annotated[Count, about("How many nearest rows, of any class, a row is compared with.")]
KindSel = Annotated[
    Literal["all", "mode"],
    about("A row stays if 'all' those rows share its class, or if their 'mode' does."),
]


class Cleaner(Resampler):
    """The base of the cleaning rules. A subclass implements `_should_drop`."""

    _sampling_type = "clean-sampling"

    sampling_strategy: Annotated[
        Literal["auto", "majority", "not minority", "not majority", "all"] | list[Any],
        about("Which classes may lose rows ('auto' is all but the smallest), or their labels."),
    ] = "auto"
    scale: Scale = True

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        self._classes(data)

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        neighbourhood = Neighbourhood(data, DistanceSpace.of(data, scaled=self.scale), context)
        return Sample(np.flatnonzero(self._kept_mask(neighbourhood)))

    def _kept_mask(self, neighbourhood: Neighbourhood) -> Array:
        """Whether each row is kept."""
        data, is_kept = neighbourhood.data, neighbourhood.data.weights > 0
        if np.count_nonzero(data.class_sizes()) < 2:
            return is_kept
        candidates = neighbourhood.rows[
            np.isin(data.targets[neighbourhood.rows], self._classes(data))
        ]
        if len(candidates):
            is_kept[candidates] = ~self._should_drop(neighbourhood, candidates)
        for index in np.setdiff1d(data.targets[candidates], data.targets[is_kept]):
            is_kept[candidates[data.targets[candidates] == index]] = True
            neighbourhood.context.warn(
                "class_not_cleaned",
                f"cleaning would have dropped every row of class {data.classes[index]!r}, so "
                "that class was left whole",
            )
        return is_kept

    def _classes(self, data: TrainingSet) -> Integers:
        if isinstance(self.sampling_strategy, str):
            return named_classes(self.sampling_strategy, data.class_sizes(), growing=False)
        return np.array([find_label(data.classes, label) for label in self.sampling_strategy])

    def _should_drop(self, neighbourhood: Neighbourhood, candidates: Integers) -> Array:
        """Whether the rule drops each of the candidate rows."""
        raise NotImplementedError


class TomekLinks(Cleaner):
    """Drops a row if it and a row of another class are each other's nearest."""

    def _should_drop(self, neighbourhood: Neighbourhood, candidates: Integers) -> Array:
        nearest = neighbourhood.in_any_class(candidates, 1, "neighbours")
        linked = neighbourhood.in_other_class(candidates, nearest)[:, 0]
        linked[linked] = (
            neighbourhood.in_any_class(nearest[linked, 0], 1, "neighbours")[:, 0]
            == candidates[linked]
        )
        return linked


class EditedNearestNeighbours(Cleaner):
    """Drops a row if its nearest rows do not share its class."""

    n_neighbors: NNeighbors = 3
    kind_sel: KindSel = "all"

    def _should_drop(self, neighbourhood: Neighbourhood, candidates: Integers) -> Array:
        targets = neighbourhood.data.targets
        votes = targets[neighbourhood.in_any_class(candidates, self.n_neighbors, "n_neighbors")]
        if self.kind_sel == "mode":  # Sorted, so that a tie goes to the first class.
            votes = most_frequent(np.sort(votes, axis=1))[:, np.newaxis]
        return np.asarray((votes != targets[candidates, np.newaxis]).any(axis=1))


class CleanedSMOTE(SMOTE):
    """SMOTE followed by cleaning of every class. Feature scales come from the real rows only."""

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        sample = super()._sample(data, context)
        oversampled = sample.applied_to(data)
        space = DistanceSpace.of(data, scaled=self.scale).with_features(oversampled.features)
        return sample.subset(self._cleaner()._kept_mask(Neighbourhood(oversampled, space, context)))

    def _cleaner(self) -> Cleaner:
        raise NotImplementedError


class SMOTETomek(CleanedSMOTE):
    """SMOTE, and then both rows of every Tomek link are dropped."""

    def _cleaner(self) -> Cleaner:
        return TomekLinks(sampling_strategy="all")


class SMOTEENN(CleanedSMOTE):
    """SMOTE, and then every row is dropped whose nearest rows do not share its class."""

    n_neighbors: NNeighbors = 3
    kind_sel: KindSel = "all"

    def _cleaner(self) -> Cleaner:
        return EditedNearestNeighbours(
            sampling_strategy="all", n_neighbors=self.n_neighbors, kind_sel=self.kind_sel
        )
