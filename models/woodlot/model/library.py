"""The library's public interface to model files: `save`, `load` and `Model`."""

import io
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NoReturn, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.other_libraries import AdvisesOnAttributes
from woodlot.base.warnings import emit_warnings, warn
from woodlot.estimator import array_as_table, encode_exposures, is_frame
from woodlot.explain.contributions import SAMPLED_WARNING, make_background
from woodlot.explain.results import Cells, Reason
from woodlot.learners.base import Learner, Regressor
from woodlot.learners.boosting.init_model import InitModel
from woodlot.learners.boosting.staged import squeezed
from woodlot.model import archive
from woodlot.model.explanations import Explanations
from woodlot.model.importing import ImportOptions, read_model
from woodlot.model.onnx import to_onnx
from woodlot.model.trained import TrainedModel
from woodlot.objectives.links import LINKS
from woodlot.predictor import RawScorePredictor
from woodlot.runtime.threads import available_threads
from woodlot.schema import Column, Label, Schema, Target
from woodlot.schema.sources import frame_to_arrow
from woodlot.schema.tables import match_names, unused_name
from woodlot.transforms.calibration import split_calibration


class Model(AdvisesOnAttributes):
    """A model that `load` read from a file.

    Its methods take a data frame or a list of `{column: value}` rows, whose columns are matched by
    name. They also take an array whose columns are in the order of `feature_names_in_`.
    scikit-learn's inspection tools, scorers and displays take it as a fitted estimator.
    """

    def __init__(self, _trained: TrainedModel, /) -> None:
        self._trained = _trained

    @property
    def feature_names_in_(self) -> Array:
        """The names of the input columns, without the exposure."""
        return np.array(self._trained.schema.names, object)

    @property
    def n_features_in_(self) -> int:
        return len(self._trained.schema.columns)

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

    def predict_raw(self, X: Any) -> Floats:
        """A boosted model's scores before the link and any calibration, as its estimator's."""
        predictor = split_calibration(self._trained.predictor)[0]
        is_classifier = bool(self._trained.target.classes)
        if not isinstance(predictor, RawScorePredictor) or (
            LINKS[predictor.link].is_for_classes != is_classifier
        ):
            raise InputError("invalid_parameter", "only a boosted model has raw scores")
        return squeezed(predictor.raw_scores(self._features(X).values, available_threads()))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the labels, or the R² of the values."""
        mixin = ClassifierMixin if self._trained.target.classes else RegressorMixin
        return float(mixin.score(self, X, y, sample_weight))

    def fit(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Always refuses. scikit-learn's tools only take an object that has this method."""
        raise InputError(
            "invalid_parameter",
            "a loaded model cannot be fitted again; to add rounds, pass it as `init_model` to the "
            "fit of ExtremeBoostingClassifier or ExtremeBoostingRegressor",
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        is_classifier = bool(self._trained.target.classes)
        return Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else RegressorTags(),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

    def explain(self, X: Any, *, background: Any = None) -> Explanations:
        """Each column's contribution (Shapley value) to each row's score.

        The result is a list, whose `to_shap()` is what shap's plots take.
        A model with text columns also gives the `words` that mattered most in each.

        Models with no exact explanation are explained against background rows. A model that the
        service trained holds its own. Otherwise pass rows like `X` as `background`.
        """
        cells = _cells_of(self._trained.schema, X)
        values, background = self._to_explain(cells, background)
        explained = self._trained.explain(
            values, cells, background=background, n_threads=available_threads()
        )
        return Explanations(self._trained, explained, cells, values, background)

    def reasons(self, X: Any, count: int = 4, *, background: Any = None) -> list[list[Reason]]:
        """For each row, up to `count` of `{column, value, contribution}`, largest first.

        These are the positive contributions of `explain`. They push a row towards the positive
        class, the predicted one of several classes, or a higher amount.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError("invalid_parameter", f"`count` must be 1 or more, not {count!r}")
        cells = _cells_of(self._trained.schema, X)
        values, background = self._to_explain(cells, background)
        explained = self._trained.explain(
            values, background=background, n_threads=available_threads()
        )
        return explained.reasons(count, cells)

    def _to_explain(self, cells: Cells, background: Any) -> tuple[Floats, Floats | None]:
        """The features of the rows, and of the background if one was given."""
        trained = self._trained
        if trained.explainer.method == "sampled":
            emit_warnings([SAMPLED_WARNING])
        if background is not None:
            background = make_background(self._features(background), trained.schema.feature_columns)
        return _encode_cells(trained.schema.features_only, cells).values, background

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


def save(
    model: Model | Learner,
    path: str | os.PathLike[str] | BinaryIO,
    *,
    threshold: float | None = None,
    format: Literal["woodlot", "onnx"] | None = None,
) -> None:
    """Write a model or a fitted estimator to a path or a binary file object.

    The `format` is an archive for `load`, or ONNX if the file's name ends in `.onnx`. With a
    `threshold`, the saved model predicts the positive class from that probability upwards.
    """
    is_path = isinstance(path, str | os.PathLike)
    if not is_path and (isinstance(path, io.TextIOBase) or not hasattr(path, "write")):
        message = f"save needs a path, or a file opened with 'wb', not a {type(path).__name__}"
        raise InputError("invalid_parameter", message)
    if format not in (None, "woodlot", "onnx"):
        raise InputError("invalid_parameter", f"format is 'woodlot' or 'onnx', not {format!r}")
    name = str(path if is_path else getattr(path, "name", ""))
    is_onnx = format == "onnx" if format else Path(name).suffix.lower() == ".onnx"
    trained = model._trained if isinstance(model, Model) else _from_learner(model)
    if threshold is not None:
        trained = _at_threshold(trained, threshold)
    content = to_onnx(trained) if is_onnx else archive.to_bytes(trained)
    if isinstance(path, str | os.PathLike):
        Path(path).write_bytes(content)
    else:
        path.write(content)


def load(path: str | os.PathLike[str] | BinaryIO, **options: Any) -> Model:
    """Read a model archive, or a file from LightGBM's or XGBoost's `save_model`.

    For those libraries' files, `options` give what the file lacks: `target`, `classes`,
    `positive_class`, `columns`, `categories`, `missing` and `iterations`.
    """
    content = Path(path).read_bytes() if isinstance(path, str | os.PathLike) else _read(path)
    trained, warnings = read_model(io.BytesIO(content), ImportOptions.of(options))
    emit_warnings(warnings)
    return Model(trained)


def _read(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
        message = f"load needs a path, or a file opened with 'rb', not a {type(file).__name__}"
        if hasattr(file, "predict"):
            message += "; write another library's booster with its save_model first"
        raise InputError("invalid_parameter", message)
    return bytes(file.read())


def explain_learner(learner: Learner, X: Any, background: Any) -> Explanations:
    """`Learner.explain`, which takes whatever that learner's `predict` does."""

    def readable(rows: Any) -> Any:
        if learner._schema is not None and is_frame(rows):
            return rows
        if learner._schema is not None and learner._parses_arrays:
            return array_as_table(learner._schema, rows)
        values = learner._feature_values(rows)
        return values.toarray() if issparse(values) else values

    model = Model(_from_learner(learner))
    return model.explain(
        readable(X), background=None if background is None else readable(background)
    )


def as_init_model(model: Any) -> InitModel:
    """The `init_model` of a fit: a fitted estimator, a `Model` or the path of a model file."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if not isinstance(model, Model | Learner):
        raise InputError(
            "invalid_parameter",
            f"init_model must be a fitted Woodlot estimator, a Model or a path, not a "
            f"{type(model).__name__}; write another library's booster with its save_model first",
        )
    trained = model._trained if isinstance(model, Model) else _from_learner(model)
    predictor, calibrator = split_calibration(trained.predictor)
    init = InitModel.of(trained.schema, trained.target, predictor, trained.objective)
    if calibrator is not None or trained.threshold not in (None, 0.5):
        message = (
            "init_model's threshold and calibration were chosen for its own scores, so the new "
            "model has neither; `save` takes a threshold"
        )
        emit_warnings([warn("parameter_unused", message)])
    return init


def _at_threshold(trained: TrainedModel, threshold: Any) -> TrainedModel:
    if trained.target.task != "binary":
        message = f"a threshold needs a binary model, and this one is {trained.target.task}"
        raise InputError("threshold_not_applicable", message)
    is_number = isinstance(threshold, int | float | np.number) and not isinstance(threshold, bool)
    if not (is_number and 0 <= threshold <= 1):
        message = f"threshold must be a probability from 0 to 1, not {threshold!r}"
        raise InputError("invalid_parameter", message)
    request = trained.request and trained.request | {"threshold": {"value": float(threshold)}}
    return replace(trained, threshold=float(threshold), request=request)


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
    return unused_name(name, [column.name for column in schema.inputs])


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
