"""Turns a library user's arrays and data frames into the core's own forms.

Each function records on the estimator what scikit-learn expects (`n_features_in_`,
`feature_names_in_`), and in `_schema` how a data frame was encoded (None for an array).
"""

from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    emit_warnings,
    warn,
)
from woodlot.schema import Schema
from woodlot.schema.labels import find_case_variants

_MOST_FILLED_BYTES = 2**30


def is_frame(X: Any) -> bool:
    return hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")


def encode_training_set(
    estimator: Any, X: Any, y: Any, sample_weight: Any = None, *, classify: bool
) -> TrainingSet:
    """Check and encode what was passed to `fit`."""
    if y is None:
        message = f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        raise InputError("missing_target", message)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
        estimator._schema = Schema.of_frame(X)
        features = estimator._schema.encode(X)[0]
    else:
        estimator._schema = None
        features = _numeric_features(estimator, X, reset=True)
    is_declared = "categor" in str(getattr(y, "dtype", "")).lower()
    y = column_or_1d(y, warn=True)
    y = check_array(y, ensure_2d=False, dtype=None if classify else np.float64, input_name="y")
    check_consistent_length(features.values, y)
    weights = _row_weights(sample_weight, features.n_rows)
    names = tuple(estimator._schema.feature_names) if estimator._schema else ()
    if not classify:
        targets = np.require(y, requirements=["C", "W"])
        return TrainingSet(features, targets, weights, n_classes=0, feature_names=names)
    check_classification_targets(y)
    estimator.classes_, indices = np.unique(y, return_inverse=True)
    if not is_declared and isinstance(estimator.classes_[0], str):
        estimator.classes_, indices = _with_case_merged(estimator.classes_, indices)
    classes = tuple(estimator.classes_.tolist())
    return TrainingSet(
        features, indices.astype(np.int64), weights, len(classes), classes, feature_names=names
    )


def _with_case_merged(classes: Array, indices: Array) -> tuple[Array, Array]:
    """Labels such as Yes and yes become one class, in the commonest spelling."""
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
    spelled = np.array([variants.get(label, label) for label in labels], classes.dtype)
    merged, index_of_class = np.unique(spelled, return_inverse=True)
    return merged, index_of_class[indices]


def encode_features(estimator: Any, X: Any) -> FeatureMatrix:
    """Check and encode what was passed to `predict`. A data frame is matched by column name."""
    schema: Schema | None = estimator._schema
    if schema is not None and is_frame(X):
        features, warnings = schema.encode(X)
        emit_warnings(warnings)
        return features
    if schema is not None and (
        schema.category_counts.any() or schema.feature_names != schema.names
    ):
        message = "the model was fitted on a data frame with categories or dates; pass one again"
        raise InputError("needs_data_frame", message)
    return _numeric_features(estimator, X, reset=False)


def _numeric_features(estimator: Any, X: Any, *, reset: bool) -> FeatureMatrix:
    takes = get_tags(estimator).input_tags
    if np.ma.is_masked(X):
        X = X.astype(np.result_type(X, np.float32)).filled(np.nan)
    values = validate_data(
        estimator,
        X,
        reset=reset,
        dtype=None if takes.string else [np.float64, np.float32],
        ensure_all_finite="allow-nan",
        accept_sparse="csr" if takes.sparse else False,
    )
    if issparse(values) and not estimator._accepts_sparse:
        values = _filled_in(values, type(estimator).__name__)
    return FeatureMatrix(values, np.zeros(values.shape[1], np.int64))


def _filled_in(sparse: Any, name: str) -> Any:
    n_bytes = sparse.shape[0] * sparse.shape[1] * sparse.dtype.itemsize
    if n_bytes > _MOST_FILLED_BYTES:
        raise InputError(
            "too_large",
            f"{name} fills a sparse table in, and this one would take {n_bytes / 2**30:.1f} GB; "
            "use extreme boosting, give categories as they are in a data frame, or call .toarray()",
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
