"""`Model`: a stored model with the interface of a fitted scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.base.other_libraries import AdvisesOnAttributes
from woodlot.base.warnings import emit_warnings
from woodlot.estimator import encode_exposures, is_frame
from woodlot.explain.contributions import SAMPLED_WARNING, make_background
from woodlot.explain.results import Cells, Reason
from woodlot.learners.boosting.staged import squeezed
from woodlot.model.explanations import Explanations
from woodlot.model.trained import TrainedModel
from woodlot.objectives.links import LINKS
from woodlot.predictor import RawScorePredictor
from woodlot.runtime.threads import available_threads
from woodlot.schema import Label, Schema
from woodlot.schema.sources import frame_to_arrow
from woodlot.schema.tables import match_names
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
