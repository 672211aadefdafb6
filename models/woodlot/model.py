"""A trained model: everything needed to answer for a user's rows, in the user's own terms."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.arrays import Array, Floats
from woodlot.data import FeatureMatrix
from woodlot.errors import InputError, raise_as_warnings
from woodlot.inputs import is_frame
from woodlot.predictor import Predictor
from woodlot.schema import Label, Schema, Target
from woodlot.threads import available_threads


@dataclass(frozen=True)
class Scored:
    """A model's answer for some rows."""

    predictions: list[Label]
    probabilities: Floats | None = None
    """Rows by classes; None for regression."""
    scores: Floats | None = None
    """The positive class's probability; binary models only."""
    threshold: float | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """A predictor with its input columns, its labels and its decision threshold."""

    schema: Schema
    target: Target
    predictor: Predictor
    threshold: float | None = None
    """A row is positive at or above this score. Without one, the most probable class wins."""
    recipe: dict[str, Any] = field(default_factory=dict)
    """How the model was trained, as JSON."""

    def score(
        self, features: FeatureMatrix, *, threshold: float | None = None, n_threads: int = 1
    ) -> Scored:
        """Answer for encoded rows, at the model's own threshold unless one is given."""
        positive = self.target.positive_index
        if threshold is not None and positive is None:
            message = f"a threshold needs a binary model, and this one is {self.target.task}"
            raise InputError("threshold_not_applicable", message)
        outputs = self.predictor.predict(features.values, n_threads)
        if self.target.task == "regression":
            return Scored(outputs[:, 0].tolist())
        threshold = self.threshold if threshold is None else threshold
        scores = None if positive is None else outputs[:, positive]
        if positive is None or threshold is None:
            chosen = outputs.argmax(axis=1)
        else:
            chosen = np.where(outputs[:, positive] >= threshold, positive, 1 - positive)
        classes = self.target.classes
        return Scored([classes[index] for index in chosen.tolist()], outputs, scores, threshold)

    def importances(self) -> dict[str, float]:
        """Each input column's share in the fit, largest first."""
        columns = self.schema.feature_columns
        shares = np.bincount(columns, self.predictor.importances(len(columns)))
        by_name = zip(self.schema.names, shares.tolist(), strict=True)
        return dict(sorted(by_name, key=lambda entry: -entry[1]))

    @property
    def classes_(self) -> Array:
        return np.array(self.target.classes)

    def predict(self, X: Any) -> Array:
        """Predict for a data frame, a list of `{column: value}` rows, or an array."""
        return np.array(self.score(self._encode(X), n_threads=available_threads()).predictions)

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability for each of `classes_`."""
        if self.target.task == "regression":
            raise InputError("not_a_classifier", "a regression model has no probabilities")
        return self.predictor.predict(self._encode(X).values, available_threads())

    def _encode(self, X: Any) -> FeatureMatrix:
        if is_frame(X):
            features, notices = self.schema.encode(X)
        elif len(X) and isinstance(X[0], dict):
            features, notices = self.schema.encode_rows(X)
        else:
            features, notices = self.schema.encode(self._name_columns(np.asarray(X)))
        raise_as_warnings(notices)
        return features

    def _name_columns(self, values: Array) -> Any:
        names = self.schema.names
        if values.ndim != 2 or values.shape[1] != len(names):
            message = f"expected rows of {len(names)} values, not the shape {values.shape}"
            raise InputError("wrong_shape", message)
        return pa.table(dict(zip(names, values.T, strict=True)))
