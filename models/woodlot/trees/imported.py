"""The predictor of a model from LightGBM or XGBoost, which keeps that library's rules."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from woodlot.base.arrays import Array, Bools, Integers
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.onnx_graph import Tensor
from woodlot.predictor import require
from woodlot.trees.ensemble import TreeEnsemble

Library = Literal["lightgbm", "xgboost"]

LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM reads any value up to this size as zero."""


@dataclass(frozen=True, eq=False)
class ImportedEnsemble(TreeEnsemble, kind="imported_ensemble"):
    """A sum of trees, with three rules that the trees themselves cannot hold.

    An unseen category goes right, with the others that a split does not list. One number may stand
    for a missing value. And XGBoost adds up in float32, whose rounding grows with the trees.
    """

    library: Library
    missing: float
    missing_features: Integers
    """The features in which the number `missing` is a missing value."""

    @property
    def sums_in_float32(self) -> bool:
        return self.library == "xgboost"

    def tree_inputs(self, values: Array) -> Array:
        categorical, masked = self._categorical_features, self.missing_features
        if not len(categorical) and not len(masked):
            return values
        rows: Any = values
        inputs = np.array(rows.toarray() if issparse(rows) else rows, np.float64)
        numbers, codes = inputs[:, masked], inputs[:, categorical]
        inputs[:, masked] = np.where(self._is_missing(numbers), np.nan, numbers)
        is_unseen = codes == UNSEEN_CATEGORY
        inputs[:, categorical] = np.where(is_unseen, self._unlisted_code, inputs[:, categorical])
        return inputs

    def raw_scores_to_onnx(self, features: Tensor, category_counts: Integers) -> Tensor:
        positions = np.arange(len(category_counts))
        is_categorical = np.isin(positions, self._categorical_features)
        is_unseen = features.apply("Equal", np.where(is_categorical, UNSEEN_CATEGORY, np.nan))
        # No value equals NaN, so it switches the test off for a feature.
        missing = np.where(np.isin(positions, self.missing_features), self.missing, np.nan)
        if self.library == "lightgbm":
            is_missing = features.apply("Abs").apply("LessOrEqual", missing + LIGHTGBM_ZERO)
        else:
            is_missing = features.astype(np.float32).apply("Equal", missing.astype(np.float32))
        inputs = is_unseen.choose(float(self._unlisted_code), is_missing.choose(np.nan, features))
        with_unlisted = np.maximum(category_counts, is_categorical * (self._unlisted_code + 1))
        return super().raw_scores_to_onnx(inputs, with_unlisted)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        super().check(category_counts, n_outputs)
        features = self.missing_features
        require(
            features.dtype == np.int64
            and features.ndim == 1
            and len(features) <= len(category_counts)
            and ((features >= 0) & (features < len(category_counts))).all()
            and (self.library == "xgboost" or self.missing == 0),
            "its rule for missing values is invalid",
        )
        require(self.trees.values.shape[1] == 1, "an imported tree has one value in each leaf")

    def _is_missing(self, numbers: Array) -> Bools:
        if self.library == "lightgbm":
            return np.asarray(np.abs(numbers) <= LIGHTGBM_ZERO)
        with np.errstate(over="ignore"):
            return np.asarray(numbers.astype(np.float32) == np.float32(self.missing))

    @cached_property
    def _categorical_features(self) -> Integers:
        nodes = self.trees.nodes
        return np.unique(nodes["feature"][nodes["is_categorical"] & ~self.trees.is_leaf])

    @cached_property
    def _unlisted_code(self) -> int:
        return int(self.trees.categories.max(initial=-1)) + 1
