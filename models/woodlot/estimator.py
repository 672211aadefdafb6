"""The scikit-learn interface that learners and resamplers share.

`Estimator` turns annotated fields into constructor parameters. The `encode_` functions convert a
library user's arrays and data frames into a `TrainingSet` or `FeatureMatrix`. The service does not
call them, because it encodes its own tables.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
import pyarrow as pa
from pydantic.json_schema import SkipJsonSchema
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
    get_tags,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from woodlot.base.arrays import Array, Floats
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.other_libraries import DATA_CONTAINERS, AdvisesOnAttributes
from woodlot.base.warnings import emit_warnings, warn
from woodlot.evaluation.splits import kfold
from woodlot.parameters import Seed, about, check_values, unknown_arguments
from woodlot.runtime.threads import thread_count
from woodlot.schema import Schema, find_label
from woodlot.schema.exposure import describe_exposure, is_usable_exposure
from woodlot.schema.labels import find_case_variants

_MAX_DENSE_BYTES = 2**30
_ENCODER_FOLDS = 7
"""With the fit on all rows that makes eight ridges, which fill one vector register."""
_FITS = ("fit", "fit_resample")
_PRIVATE_STATE = ("_predictor", "_schema", "_parses_arrays", "_tuning", "_chosen_objective")


def _checking_names(method: Callable[..., Any]) -> Callable[..., Any]:
    """Answer an unknown keyword, which is often another library's, with what to write instead."""
    parameters = inspect.signature(method).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return method

    @functools.wraps(method)
    def checked(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if unknown := [name for name in keywords if name not in parameters]:
            raise unknown_arguments(type(self), method.__name__, unknown)
        return method(self, *arguments, **keywords)

    return checked


def _unfitted_on_failure(fit: Callable[..., Any]) -> Callable[..., Any]:
    """After an error or an interrupt, no part of this fit or an earlier one may be used."""

    @functools.wraps(fit)
    def guarded(self: "Estimator", /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return fit(self, *arguments, **keywords)
        except BaseException:
            self._forget_fit()
            raise

    return guarded


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(dataclasses.field,))
class _DataclassEstimator(BaseEstimator):  # type: ignore[misc]
    """Makes each subclass a dataclass, which gives it the constructor that scikit-learn expects.

    Parameters are keyword-only. One that scikit-learn also accepts by position is declared with
    `field(kw_only=False)`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        for name in vars(cls).keys() & {"__init__", "predict", "predict_proba", *_FITS}:
            method = _checking_names(vars(cls)[name])
            setattr(cls, name, _unfitted_on_failure(method) if name in _FITS else method)
        super().__init_subclass__(**options)


class Estimator(_DataclassEstimator, AdvisesOnAttributes):
    """A scikit-learn estimator whose parameters are its annotated fields.

    Every name without a leading underscore is public API. Methods that other Woodlot modules call,
    such as `_fit_encoded`, therefore have an underscore even though they are not private to the
    class.
    """

    _accepts_sparse: ClassVar[bool] = False
    """True if the algorithm takes a sparse matrix. Otherwise the matrix is made dense first."""

    random_state: Annotated[
        Seed | SkipJsonSchema[np.random.RandomState] | None,
        about("The random seed. The result does not depend on the number of threads."),
    ] = None
    n_jobs: Annotated[
        int | None, about("The number of threads; by default all that are available.")
    ] = None

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters, also those of nested estimators as `name__parameter`."""
        known = self.get_params()
        names = (key.partition("__")[0] for key in parameters)
        if unknown := [name for name in names if name not in known]:
            raise unknown_arguments(type(self), "__init__", unknown)
        super().set_params(**parameters)
        return self

    def _forget_fit(self) -> None:
        """Remove the fitted attributes, and the private ones that hold the model."""
        for name in list(vars(self)):
            if name.endswith("_") or name in _PRIVATE_STATE:
                delattr(self, name)

    def _check_parameters(self) -> None:
        """Raise an `InputError` for a value, or a combination of values, that is not allowed."""
        check_values(type(self), self.get_params(deep=False))

    def _inactive_parameters(self) -> dict[str, str]:
        """The parameters that have no effect as configured, each with the setting it requires."""
        return {}

    def _warn_of_unused_parameters(self, context: FitContext) -> None:
        for name, requirement in self._inactive_parameters().items():
            # The class attribute is the default.
            if getattr(self, name) != getattr(type(self), name):
                message = f"{name!r} was not needed: it applies only with {requirement}"
                context.warn("parameter_unused", message)

    def _root_context(self) -> FitContext:
        """The context for a fit that a library user starts."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return FitContext(n_threads=thread_count(self.n_jobs), seed=int(seed))

    def _nested_context(self, context: FitContext) -> FitContext:
        """The caller's context, with this estimator's own seed or lower thread count if set."""
        if isinstance(self.random_state, int | np.integer):
            context = dataclasses.replace(context, seed=int(self.random_state))
        if self.n_jobs is not None:
            n_threads = min(context.n_threads, thread_count(self.n_jobs))
            context = dataclasses.replace(context, n_threads=n_threads)
        return context


def is_frame(X: Any) -> bool:
    """Whether `X` is a data frame that supports the Arrow interface, as in pandas and Polars."""
    return hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")


def encode_training_set(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, classify: bool
) -> TrainingSet:
    """Validate and encode the arguments of `fit`.

    Sets `n_features_in_`, `feature_names_in_` and `classes_` on the estimator, as scikit-learn
    expects. Also sets `_schema` to the encoding of a data frame, or to None for an array.
    """
    _require_targets(estimator, y)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
        schema = Schema.of_frame(X)
    else:
        schema, features = None, _numeric_features(estimator, X, reset=True)
    is_categorical_dtype = "categor" in str(getattr(y, "dtype", "")).lower()
    y = _checked_targets(y, classify=classify)
    if classify:
        estimator.classes_, indices = np.unique(y, return_inverse=True)
        if not is_categorical_dtype and isinstance(estimator.classes_[0], str):
            estimator.classes_, indices = _merge_case_variants(estimator.classes_, indices)
        targets, classes = indices.astype(np.int64), tuple(estimator.classes_.tolist())
    else:
        targets, classes = np.require(y, requirements=["C", "W"]), ()
    if schema is not None:
        schema = schema.for_classes(len(classes))
        features = schema.encode(X)[0]
    estimator._schema = schema
    check_consistent_length(features.values, y)
    weights = _row_weights(sample_weight, features.n_rows)
    names = tuple(schema.feature_names) if schema else ()
    return TrainingSet(features, targets, weights, len(classes), classes, feature_names=names)


def with_targets(
    estimator: Any, features: FeatureMatrix, y: Any, sample_weight: Any
) -> TrainingSet:
    """More labelled rows for an estimator that already has its columns, and its classes if any."""
    _require_targets(estimator, y)
    classes = tuple(estimator.classes_.tolist()) if hasattr(estimator, "classes_") else ()
    y = _checked_targets(y, classify=bool(classes))
    check_consistent_length(features.values, y)
    if classes:
        labels, positions = np.unique(y, return_inverse=True)
        y = np.array([find_label(classes, label) for label in labels.tolist()], np.int64)[positions]
    targets, weights = np.require(y, requirements=["C", "W"]), _row_weights(sample_weight, len(y))
    names = tuple(estimator._schema.feature_names) if estimator._schema else ()
    return TrainingSet(features, targets, weights, len(classes), classes, feature_names=names)


def _require_targets(estimator: Any, y: Any) -> None:
    if y is None:
        message = f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        raise InputError("missing_target", message)


def _checked_targets(y: Any, *, classify: bool) -> Any:
    y = column_or_1d(y, warn=True)
    y = check_array(y, ensure_2d=False, dtype=None if classify else np.float64, input_name="y")
    if classify:
        check_classification_targets(y)
    return y


def fit_encoders(
    schema: Schema, data: TrainingSet, context: FitContext
) -> tuple[Schema, TrainingSet]:
    """Fit the encoders that learn from rows, such as that of text.

    Returns the schema for new rows, and the training rows with out-of-fold features.
    """
    if not schema.is_stateful:
        return schema, data
    splits = kfold(data, _ENCODER_FOLDS, context.seed)
    # Half of the time is left for the fit that follows.
    fitted, rates = schema.fit_transform(data.as_rates(), splits, context.step(0, 2))
    return fitted, dataclasses.replace(data, features=rates.features)


def encode_features(estimator: Any, X: Any, n_threads: int = 1) -> FeatureMatrix:
    """Validate and encode the argument of `predict`. Data frame columns are matched by name."""
    schema: Schema | None = estimator._schema
    if schema is not None and not is_frame(X) and getattr(estimator, "_parses_arrays", False):
        X = array_as_table(schema, X)
    if schema is not None and is_frame(X):
        features, warnings = schema.encode(X, n_threads)
        emit_warnings(warnings)
        return features
    if schema is not None and (
        any(each.holds_strings for each in schema.columns) or schema.feature_names != schema.names
    ):
        raise _needs_data_frame()
    return _numeric_features(estimator, X, reset=False)


def array_as_table(schema: Schema, X: Any) -> pa.Table:
    """An array for a stored model, whose columns may have codes or markers of missing values."""
    if schema.feature_names != schema.names or any(
        column.holds_strings and column.matching != "codes" for column in schema.columns
    ):
        raise _needs_data_frame()
    if issparse(X):
        message = "init_model needs dense rows, as XGBoost takes a sparse matrix's zeros as missing"
        raise InputError("unsupported_type", f"{message}; fill them in as it would, with NaN or 0")
    filled = X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X
    values = check_array(filled, dtype=np.float64, ensure_all_finite=False)
    if values.shape[1] != len(schema.columns):
        message = f"X has {values.shape[1]} columns, but the model has {len(schema.columns)}"
        raise InputError("wrong_shape", message)
    return pa.table([pa.array(column, from_pandas=True) for column in values.T], names=schema.names)


def _needs_data_frame() -> InputError:
    message = "the model was fitted on a data frame with categories or dates; pass one again"
    return InputError("needs_data_frame", message)


def with_exposures(data: TrainingSet, exposure: Any) -> TrainingSet:
    """Add the `exposure` of `fit`. A row with neither an exposure nor a target is left out."""
    exposures = encode_exposures(exposure, data.n_rows, may_be_zero=data.targets == 0)
    weights = data.weights * (exposures > 0)
    if not weights.any():
        raise InputError("invalid_exposure", "exposure must not be all zero")
    return dataclasses.replace(data, weights=weights, exposures=np.where(exposures, exposures, 1.0))


def encode_exposures(exposure: Any, n_rows: int, may_be_zero: Array | bool = False) -> Floats:
    """Validate an `exposure` argument: one positive number, or one for each row."""
    try:
        exposures = np.asarray(exposure, np.float64)
    except (TypeError, ValueError):
        message = "exposure must hold each row's amount as a number, not a column's name or text"
        raise InputError("invalid_exposure", message) from None
    if exposures.shape not in ((), (n_rows,)):
        message = f"exposure has the shape {exposures.shape}; expected ({n_rows},)"
        raise InputError("invalid_exposure", message)
    exposures = np.broadcast_to(exposures, n_rows)
    is_valid = is_usable_exposure(exposures) | (may_be_zero & (exposures == 0))
    if not is_valid.all():
        row = int(is_valid.argmin())
        problem = f"that of row {row} (counting from 0) {describe_exposure(exposures[row])}"
        raise InputError("invalid_exposure", f"an exposure must be positive, but {problem}")
    return exposures


def _merge_case_variants(classes: Array, indices: Array) -> tuple[Array, Array]:
    """Merge labels such as "Yes" and "yes" into one class, under the most frequent spelling."""
    labels = classes.tolist()
    variants = find_case_variants([pa.chunked_array([pa.array(labels).take(indices)])])
    if not variants:
        return classes, indices
    rarer, commonest = next(iter(variants.items()))
    message = (
        f"the label {rarer!r} was taken as {commonest!r}, which scikit-learn's metrics do not do; "
        "spell them alike in y, or give y a categorical dtype to keep them apart"
    )
    emit_warnings([warn("case_variants", message)])
    respelled = np.array([variants.get(label, label) for label in labels], classes.dtype)
    merged, index_of_class = np.unique(respelled, return_inverse=True)
    return merged, index_of_class[indices]


def _numeric_features(estimator: Any, X: Any, *, reset: bool) -> FeatureMatrix:
    """Validate an array or sparse matrix. Masked cells become missing values."""
    if (kind := type(X).__name__) in DATA_CONTAINERS:
        message = f"a {kind} is not needed; pass the data frame or array that it was made from"
        raise InputError("unsupported_type", message)
    if isinstance(X, list) and X and isinstance(X[0], dict):
        message = "X is a list of dicts; make a data frame of it, as pd.DataFrame(rows) does"
        raise InputError("unsupported_type", message)
    input_tags = get_tags(estimator).input_tags
    if np.ma.is_masked(X):
        X = X.astype(np.result_type(X, np.float32)).filled(np.nan)
    try:
        values = validate_data(
            estimator,
            X,
            reset=reset,
            dtype=None if input_tags.string else [np.float64, np.float32],
            ensure_all_finite="allow-nan",
            accept_sparse="csr" if input_tags.sparse else False,
        )
    except ValueError as error:
        if not str(error).startswith("could not convert string"):
            raise
        raise InputError(
            "unsupported_type",
            f"X must hold only numbers unless it is a data frame ({error!s:.120}); pass text and "
            'categories as columns of one, such as pd.DataFrame({"review": texts})',
        ) from error
    if issparse(values) and not estimator._accepts_sparse:
        values = _densify(values, type(estimator).__name__)
    return FeatureMatrix(values, np.zeros(values.shape[1], np.int64))


def _densify(sparse: Any, name: str) -> Any:
    n_bytes = sparse.shape[0] * sparse.shape[1] * sparse.dtype.itemsize
    if n_bytes > _MAX_DENSE_BYTES:
        raise InputError(
            "too_large",
            f"{name} needs a dense matrix, and this one would take {n_bytes / 2**30:.1f} GB; "
            "use extreme boosting, pass unencoded categories in a data frame, or call .toarray()",
        )
    return sparse.toarray()


def _row_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        message = f"sample_weight has the shape {weights.shape}; expected ({n_rows},)"
        raise InputError("invalid_weight", message)
    if weights.min() < 0:
        raise InputError("invalid_weight", "sample_weight must not be negative")
    if not weights.any():
        raise InputError("invalid_weight", "sample_weight must not be all zero")
    return weights
