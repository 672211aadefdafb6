"""Turns a request and a table into work that can start, or into a refusal. Nothing is fitted."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from woodlot.arrays import Floats, Integers
from woodlot.data import TrainingSet
from woodlot.errors import InputError, Notice
from woodlot.parameters import default_values
from woodlot.schema import Schema, Table, Target, Task
from woodlot.training.columns import check_names, check_roles, choose_features, read_weights
from woodlot.training.learners import build_learner, check_for_any_task, resolved_params
from woodlot.training.pipeline import Pipeline, build_resampler
from woodlot.training.request import FixedThreshold, TrainingRequest
from woodlot.training.validation import AutoValidation, Holdout, Method

MAX_CLASSES = 256


@dataclass(frozen=True, eq=False)
class Plan:
    request: TrainingRequest
    """With nothing left to defaults. Sent again with the same table, it gives the same model."""
    notices: list[Notice]
    schema: Schema
    target: Target
    pipeline: Pipeline
    validation: Method
    data: TrainingSet
    rows: Integers
    """The position in the table of each row of `data`."""


def check_request(request: TrainingRequest) -> None:
    """Refuse what no table could make right."""
    check_roles(request)
    if request.resampler is not None:
        build_resampler(request.resampler)
    if request.refit is False and not isinstance(request.validation, AutoValidation | Holdout):
        raise InputError(
            "invalid_validation",
            f"'refit' cannot be false with {request.validation.method} validation, which "
            "evaluates several models; use the method 'holdout' to serve the evaluated model",
        )
    if request.task is not None:
        _check_task(request, request.task)
        build_learner(request.algorithm, request.params, request.task)
    else:
        check_for_any_task(request.algorithm, request.params)


def plan_training(request: TrainingRequest, table: Table) -> Plan:
    """Make every check and every choice that comes before the first fit."""
    check_request(request)
    check_names(request, table)
    target, target_notices = Target.infer(
        table, request.target, request.task, request.positive_class
    )
    _check_task(request, target.task)
    _check_class_count(target)
    pipeline = Pipeline.of(request, target.task)
    features, column_notices = choose_features(request, table)

    targets = target.encode(table)
    rows, weights, row_notices = _usable_rows(request, table, targets)
    inputs = table.select(features)
    if len(rows) < len(targets):
        inputs = dataclasses.replace(inputs, data=inputs.data.take(rows))
    schema = Schema.of_table(inputs, features)
    matrix, encoding_notices = schema.encode(inputs)
    data = TrainingSet(
        features=matrix,
        targets=targets[rows].astype(np.int64 if target.classes else np.float64),
        weights=weights,
        n_classes=len(target.classes),
        classes=tuple(target.classes),
        positive_index=1 if target.positive_index is None else target.positive_index,
        feature_names=tuple(schema.feature_names),
    )

    validation = request.validation
    if isinstance(validation, AutoValidation):
        validation = Holdout() if request.refit is False else validation.choose(data)
    size_notices = validation.check_data(data)
    pipeline.check_data(data)
    return Plan(
        request=_resolved(request, target, features, pipeline, validation),
        notices=[*target_notices, *column_notices, *row_notices, *encoding_notices, *size_notices],
        schema=schema,
        target=target,
        pipeline=pipeline,
        validation=validation,
        data=data,
        rows=rows,
    )


def _check_task(request: TrainingRequest, task: Task) -> None:
    for name in ("positive_class", "threshold"):
        if getattr(request, name) is not None and task != "binary":
            raise InputError(
                f"invalid_{name}",
                f"{name!r} applies to a target with two classes, but {request.target!r} is a "
                f"{task} target; leave it out",
            )
    if request.resampler is not None and task == "regression":
        raise InputError(
            "invalid_resampler",
            f"resampler {request.resampler.name!r} balances classes, but {request.target!r} is a "
            "regression target; leave 'resampler' out, or set 'task' to 'multiclass'",
        )


def _check_class_count(target: Target) -> None:
    if len(target.classes) > MAX_CLASSES:
        raise InputError(
            "too_many_classes",
            f"target {target.name!r} has {len(target.classes)} classes, and the limit is "
            f"{MAX_CLASSES}; merge the rare ones, or use the task 'regression' for a quantity",
        )


def _usable_rows(
    request: TrainingRequest, table: Table, targets: Floats
) -> tuple[Integers, Floats, list[Notice]]:
    """The rows that have a target and some weight, their weights, and word of the others."""
    labelled = np.flatnonzero(~np.isnan(targets))
    weights = read_weights(table, request.weight, labelled)
    left_out = [
        ("missing_target", len(targets) - len(labelled), "no value", request.target),
        ("zero_weight", np.count_nonzero(weights == 0), "weight 0", request.weight),
    ]
    notices = [
        Notice(code, f"left out {count} of {len(targets)} rows, with {what} in {name!r}", name)
        for code, count, what, name in left_out
        if count
    ]
    return labelled[weights > 0], weights[weights > 0], notices


def _resolved(
    request: TrainingRequest,
    target: Target,
    features: list[str],
    pipeline: Pipeline,
    validation: Method,
) -> TrainingRequest:
    fields = {name: getattr(request, name) for name in TrainingRequest.model_fields} | {
        "task": target.task,
        "positive_class": target.positive_class,
        "features": features,
        "params": resolved_params(request.algorithm, request.params, target.task),
        "validation": validation,
        "refit": request.refit or validation.n_fits > 1,
    }
    if target.task == "binary":
        fields["threshold"] = request.threshold or FixedThreshold(value=0.5)
    if request.resampler is not None and pipeline.resampler is not None:
        params = default_values(type(pipeline.resampler)) | request.resampler.params
        fields["resampler"] = {"name": request.resampler.name, "params": params}
    return TrainingRequest(**fields)
