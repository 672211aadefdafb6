"""Scores together the small requests that arrive in the same turn of the event loop.

Nobody waits for company, and no row's answer depends on the others. But one call to the model costs
little more for ten rows than for one, and each stage's code stays in the processor's caches.
"""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from woodlot.base.data import FeatureMatrix
from woodlot.model.trained import ScoredRows, TrainedModel


@dataclass
class _Batch:
    model: TrainedModel
    threshold: float | None
    parts: list[FeatureMatrix] = field(default_factory=list)
    n_rows: int = 0

    def add(self, features: FeatureMatrix) -> slice:
        self.parts.append(features)
        start, self.n_rows = self.n_rows, self.n_rows + len(features.values)
        return slice(start, self.n_rows)

    @cached_property
    def scored(self) -> ScoredRows:
        features = self.parts[0]
        if len(self.parts) > 1:
            values = np.concatenate([part.values for part in self.parts])
            features = FeatureMatrix(values, features.category_counts)
        return self.model.score(features, threshold=self.threshold)


class Batcher:
    def __init__(self) -> None:
        self._open: dict[tuple[TrainedModel, float | None], _Batch] = {}

    async def score(
        self, model: TrainedModel, features: FeatureMatrix, threshold: float | None
    ) -> ScoredRows:
        key = model, threshold
        batch = self._open.get(key) or self._open.setdefault(key, _Batch(*key))
        rows = batch.add(features)
        try:
            await asyncio.sleep(0)
        finally:
            if self._open.get(key) is batch:
                del self._open[key]
        whole = batch.scored
        return ScoredRows(
            whole.predictions[rows],
            None if whole.probabilities is None else whole.probabilities[rows],
            None if whole.scores is None else whole.scores[rows],
            whole.threshold,
        )
