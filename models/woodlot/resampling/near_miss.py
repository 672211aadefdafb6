"""NearMiss (Mani and Zhang 2003): keep rows by their distance from the smallest class."""

from typing import Annotated

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.parameters import Count, about
from woodlot.resampling.neighbourhood import Neighbourhood
from woodlot.resampling.sample import Sample, rows_of_class
from woodlot.resampling.space import Scale, Space
from woodlot.resampling.strategy import extremes
from woodlot.resampling.under import UnderSampler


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
