"""Cleaning: drop the rows that their neighbours contradict, alone or after SMOTE.

The rules are Tomek's links (1976) and Wilson's editing (1972). Batista, Prati and Monard (2004)
put them after SMOTE. A class that would lose every row is left whole, with a warning.
"""

from typing import Annotated, Any, Literal

import numpy as np

from woodlot.base.arrays import Array, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.parameters import Count, about
from woodlot.resampling.base import Resampler, Sample, named_classes
from woodlot.resampling.distance import Scale, Space
from woodlot.resampling.neighbours import Neighbourhood, commonest
from woodlot.resampling.over import SMOTE
from woodlot.schema import find_label

NNeighbors = Annotated[Count, about("How many nearest rows, of any class, judge a row.")]
KindSel = Annotated[
    Literal["all", "mode"],
    about("A row stays if 'all' those rows share its class, or if their 'mode' does."),
]


class Cleaner(Resampler):
    sampling_strategy: Annotated[
        Literal["auto", "majority", "not minority", "not majority", "all"] | list[Any],
        about("Which classes may lose rows ('auto' is all but the smallest), or their labels."),
    ] = "auto"
    scale: Scale = True

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        self._classes(data)

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        around = Neighbourhood(data, Space.of(data, scaled=self.scale), context)
        return Sample(np.flatnonzero(self._survivors(around)))

    def _survivors(self, around: Neighbourhood) -> Array:
        """Whether each row stays."""
        data, stays = around.data, around.data.weights > 0
        if np.count_nonzero(data.class_sizes()) < 2:
            return stays
        suspects = around.rows[np.isin(data.targets[around.rows], self._classes(data))]
        if len(suspects):
            stays[suspects] = ~self._are_contradicted(around, suspects)
        for index in np.setdiff1d(data.targets[suspects], data.targets[stays]):
            stays[suspects[data.targets[suspects] == index]] = True
            around.context.warn(
                "class_not_cleaned",
                f"cleaning would have dropped every row of class {data.classes[index]!r}, so "
                "that class was left whole",
            )
        return stays

    def _classes(self, data: TrainingSet) -> Integers:
        if isinstance(self.sampling_strategy, str):
            return named_classes(self.sampling_strategy, data.class_sizes(), growing=False)
        return np.array([find_label(data.classes, label) for label in self.sampling_strategy])

    def _are_contradicted(self, around: Neighbourhood, suspects: Integers) -> Array:
        raise NotImplementedError


class TomekLinks(Cleaner):
    """Drops a row if it and a row of another class are each other's nearest."""

    def _are_contradicted(self, around: Neighbourhood, suspects: Integers) -> Array:
        nearest = around.in_any_class(suspects, 1, "neighbours")
        linked = around.are_foreign(suspects, nearest)[:, 0]
        linked[linked] = (
            around.in_any_class(nearest[linked, 0], 1, "neighbours")[:, 0] == suspects[linked]
        )
        return linked


class EditedNearestNeighbours(Cleaner):
    """Drops a row if its nearest rows do not share its class."""

    n_neighbors: NNeighbors = 3
    kind_sel: KindSel = "all"

    def _are_contradicted(self, around: Neighbourhood, suspects: Integers) -> Array:
        targets = around.data.targets
        votes = targets[around.in_any_class(suspects, self.n_neighbors, "n_neighbors")]
        if self.kind_sel == "mode":  # Sorted, so that a tie goes to the first class.
            votes = commonest(np.sort(votes, axis=1))[:, np.newaxis]
        return np.asarray((votes != targets[suspects, np.newaxis]).any(axis=1))


class CleanedSMOTE(SMOTE):
    """SMOTE, and then a cleaning of every class, with distances scaled as for the real rows."""

    def _sample(self, data: TrainingSet, context: FitContext) -> Sample:
        sample = super()._sample(data, context)
        grown = sample.applied_to(data)
        space = Space.of(data, scaled=self.scale).around(grown.features)
        return sample.keeping(self._cleaner()._survivors(Neighbourhood(grown, space, context)))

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
