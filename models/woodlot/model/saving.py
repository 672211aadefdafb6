"""The library's `save` and `load`."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from woodlot.base.errors import InputError
from woodlot.base.warnings import emit_warnings
from woodlot.learners.base import Learner, Regressor
from woodlot.model import archive
from woodlot.model.importing import ImportOptions, read_model
from woodlot.model.library import Model
from woodlot.model.onnx import to_onnx
from woodlot.model.trained import TrainedModel
from woodlot.schema import Column, Schema, Target
from woodlot.schema.tables import unused_name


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
    trained = as_trained(model)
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


def as_trained(model: Model | Learner) -> TrainedModel:
    """What `save` stores. A fitted estimator has no threshold or calibration."""
    return model._trained if isinstance(model, Model) else _from_learner(model)


def _read(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
        message = f"load needs a path, or a file opened with 'rb', not a {type(file).__name__}"
        if hasattr(file, "predict"):
            message += "; write another library's booster with its save_model first"
        raise InputError("invalid_parameter", message)
    return bytes(file.read())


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
