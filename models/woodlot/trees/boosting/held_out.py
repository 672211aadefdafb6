"""Follows a boosting run's loss on rows that it does not learn from."""

import numpy as np

from woodlot.arrays import Floats
from woodlot.data import TrainingSet
from woodlot.trees.boosting import losses
from woodlot.trees.boosting.scores import add_walked_values
from woodlot.trees.boosting.state import Sapling
from woodlot.trees.coding import Codebook
from woodlot.trees.sparse_coding import encode_any


class HeldOutRows:
    def __init__(self, data: TrainingSet, base: Floats) -> None:
        self._data = data
        self._scores = np.repeat(base[:, None], data.n_rows, axis=1)
        self._rows = np.arange(data.n_rows, dtype=np.uint32)
        self._positions = np.empty_like(self._rows)
        self._codebook: Codebook | None = None

    def add_tree(self, output: int, tree: Sapling, codebook: Codebook) -> None:
        if codebook is not self._codebook:
            self._codebook = codebook
            self._codes = encode_any(codebook, self._data.features.values, n_threads=1)
        add_walked_values(self._codes, tree, self._rows, self._positions, self._scores[output])

    def loss(self) -> float:
        data = self._data
        link = losses.link_for(data.n_classes)
        return losses.mean_loss(link, self._scores, data.targets, data.weights)
