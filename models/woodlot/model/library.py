"""The library's public interface to model files: `save`, `load` and `Model`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.warnings import emit_warnings
from woodlot.estimator import encode_exposures, is_frame
from woodlot.explain.contributions import SAMPLED_WARNING, Explanation, make_background
from woodlot.explain.results import Cells, ExplainedRows, Reason
from woodlot.learners.base import Learner, Regressor
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.model.trained import TrainedModel
from woodlot.runtime.threads import available_threads
from woodlot.schema import Column, Label, Schema, Target
from woodlot.schema.sources import frame_to_arrow
from woodlot.schema.tables import match_names


class Model:
    """A model that `load` read from a file.

    Its methods take a data frame or a list of `{column: value}` rows, whose columns are matched by
    name. They also take an array whose columns are in the order of `feature_names_in_`.
    """

    def __init__(self, _trained: TrainedModel, /) -> None:
        self._trained = _trained

    @property
    def feature_names_in_(self) -> Array:
        """The names of the input columns, without the exposure."""
        return np.array(self._trained.schema.names, object)

    @property
    def exposure(self) -> str | None:
        """The name of the exposure column, if the model has one."""
        column = self._trained.schema.exposure
        return None if column is None else column.name

    @property
    def objective(self) -> dict[str, Any] | None:
        """A regression model's loss: its `name`, its `params` and the `reason` for it."""
        return self._trained.objective

    @property
    def classes_(self) -> Array:
        """The labels, in the order of `predict_proba`. Empty for regression."""
        return np.array(self._trained.target.classes)

    @property
    def positive_class(self) -> Label | None:
        """The label that the threshold and explanations refer to. None unless binary."""
        return self._trained.target.positive_class

    @property
    def threshold(self) -> float | None:
        """A row is positive at or above this probability.

        If None, the most probable class wins, unless the model was trained with class costs.
        """
        return self._trained.threshold

    def importances(self) -> dict[str, float]:
        """Each input column's importance, largest first. They sum to 1."""
        return self._trained.importances()

    def effects(self, column: str, X: Any = None) -> dict[str, Any]:
        """A column's partial dependence: the `means` of the score or prediction at its `values`.

        A model that the service trained holds its own. Otherwise pass rows to average over as `X`.
        """
        if X is not None:
            features = self._encode(X)
            weights = np.ones(features.n_rows)
            return self._trained.effects_on(column, features, weights, available_threads())
        if not self._trained.has_effects(column):
            message = f"the model holds no partial dependence for {column!r}; pass rows as X"
            raise InputError("no_effects", message)
        return self._trained.effects(column)

    def predict(self, X: Any, *, exposure: Any = None) -> Array:
        """Each row's label or value.

        A model with an exposure predicts totals. It reads its exposure column from `X`, unless
        `exposure` gives one number or one for each row. `exposure=1` gives rates.
        """
        scored = self._trained.score(self._encode(X, exposure), n_threads=available_threads())
        return np.array(scored.predictions)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, exposure: Any = None) -> Floats:
        """Each row's lower and upper bound, as two columns.

        About `coverage` of new rows' targets lie between their bounds. Only a regression model that
        the service trained has the held-out rows that this needs.
        """
        features = self._encode(X, exposure)
        scored = self._trained.score(features, interval=coverage, n_threads=available_threads())
        return np.array([scored.lower, scored.upper], np.float64).T

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability for each of `classes_`."""
        if self._trained.target.task == "regression":
            raise InputError("not_a_classifier", "a regression model has no probabilities")
        return self._trained.predictor.predict(self._features(X).values, available_threads())

    def explain(self, X: Any, *, background: Any = None) -> list[Explanation]:
        """Each column's contribution (Shapley value) to each row's score.

        A model with text columns also gives the `words` that mattered most in each.

        Models with no exact explanation are explained against background rows. A model that the
        service trained holds its own. Otherwise pass rows like `X` as `background`.
        """
        cells = _cells_of(self._trained.schema, X)
        return self._explained(cells, background, words=True).explanations()

    def reasons(self, X: Any, count: int = 4, *, background: Any = None) -> list[list[Reason]]:
        """For each row, up to `count` of `{column, value, contribution}`, largest first.

        These are the positive contributions of `explain`. They push a row towards the positive
        class, the predicted one of several classes, or a higher amount.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError("invalid_parameter", f"`count` must be 1 or more, not {count!r}")
        cells = _cells_of(self._trained.schema, X)
        return self._explained(cells, background, words=False).reasons(count, cells)

    def _explained(self, cells: Cells, background: Any, *, words: bool) -> ExplainedRows:
        trained = self._trained
        if trained.explainer.method == "sampled":
            emit_warnings([SAMPLED_WARNING])
        if background is not None:
            background = make_background(self._features(background), trained.schema.feature_columns)
        values = _encode_cells(trained.schema.features_only, cells).values
        return trained.explain(
            values, cells if words else None, background=background, n_threads=available_threads()
        )

    def _features(self, X: Any) -> FeatureMatrix:
        """For work that needs no exposure."""
        schema = self._trained.schema.features_only
        return _encode_cells(schema, _cells_of(schema, X))

    def _encode(self, X: Any, exposure: Any = None) -> FeatureMatrix:
        """The features, with the exposures if the model needs them."""
        if exposure is not None:
            if self.exposure is None:
                raise InputError("invalid_exposure", "the model was fitted without an exposure")
            features = self._features(X)
            return replace(features, exposures=encode_exposures(exposure, features.n_rows))
        schema = self._trained.schema
        cells = _cells_of(schema, X)
        present = cells.column_names if isinstance(cells, pa.Table) else next(iter(cells), {})
        if self.exposure is not None and not match_names([self.exposure], present):
            message = f"X has no column {self.exposure!r}, which is the model's exposure; add it,"
            raise InputError("missing_column", f"{message} or pass exposure= (1 gives rates)")
        return _encode_cells(schema, cells)


def save(model: Model | Learner, path: str | os.PathLike[str]) -> None:
    """Write a model or a fitted estimator for `load`, or as ONNX if the path ends in `.onnx`."""
    to_bytes = to_onnx if Path(path).suffix.lower() == ".onnx" else archive.to_bytes
    trained = model._trained if isinstance(model, Model) else _from_learner(model)
    Path(path).write_bytes(to_bytes(trained))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model archive that `save` wrote or the service sent."""
    return Model(archive.from_bytes(Path(path).read_bytes()))


def _from_learner(learner: Learner) -> TrainedModel:
    """A fitted estimator as a `TrainedModel`, which has no threshold or calibration."""
    if not isinstance(learner, Learner):
        message = f"only Woodlot's own estimators can be saved, not a {type(learner).__name__}"
        if hasattr(learner, "best_estimator_"):
            message += "; save its best_estimator_"
        raise InputError("not_exportable", message)
    check_is_fitted(learner, "_predictor")
    classes = learner.classes_.tolist() if hasattr(learner, "classes_") else []
    if len(classes) == 1:
        message = f"the estimator saw only the class {classes[0]!r}; fit it on two or more"
        raise InputError("not_exportable", message)
    schema = learner._schema or Schema.of_array(learner.n_features_in_)
    objective = learner.objective_ if isinstance(learner, Regressor) else None
    if isinstance(learner, Regressor) and learner._has_exposure:
        name = _unused_name(learner._exposure_name, "exposure", schema)
        schema = schema.with_exposure(Column(name=name, type="number"))
    name = _unused_name(learner._target_name, "y", schema)
    target = Target(name=name, task="multiclass" if classes else "regression", classes=classes)
    if len(classes) == 2:
        target.task, target.positive_index = "binary", learner._positive_index
    choices = learner._tuning.choices if learner._tuning else None
    return TrainedModel(schema, target, learner._predictor, choices=choices, objective=objective)


def _unused_name(given: object, default: str, schema: Schema) -> str:
    """A name that matches no input, so that a table's columns cannot be confused."""
    name = given if isinstance(given, str) and given else default
    while match_names([name], [column.name for column in schema.inputs]):
        name += "_"
    return name


def _encode_cells(schema: Schema, cells: Cells) -> FeatureMatrix:
    is_table = isinstance(cells, pa.Table)
    features, warnings = schema.encode(cells) if is_table else schema.encode_rows(cells)
    emit_warnings(warnings)
    return features


def _cells_of(schema: Schema, X: Any) -> Cells:
    """Any input form that `Model` accepts, as a table or as rows."""
    if is_frame(X):
        return frame_to_arrow(X)
    is_list, names = isinstance(X, list | tuple), schema.names
    if is_list and X and isinstance(X[0], Mapping):
        return list(X)
    # Without dtype=object, NumPy would turn numbers into strings in a row that has both.
    values = np.asarray(X, object if is_list else None)
    if values.ndim != 2 or values.shape[1] != len(names):
        message = (
            f"expected a data frame, a list of {{column: value}} rows, or a dense array with "
            f"{len(names)} columns, not a {type(X).__name__} of the shape {values.shape}"
        )
        raise InputError("wrong_shape", message)
    if values.dtype == object:
        return [dict(zip(names, row, strict=True)) for row in values]
    return pa.table(dict(zip(names, values.T, strict=True)))
