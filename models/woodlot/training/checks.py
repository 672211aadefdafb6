"""Settles what each column of a table is for, and which rows can be learnt from."""

import itertools
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Floats, Integers
from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.evaluation import rankable_metrics
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.schema import Table, Task
from woodlot.training.candidates import TextBudget, every_value, list_candidates
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.pipeline import build_learner, build_resampler, check_for_any_task
from woodlot.training.request import Candidate, TrainingRequest
from woodlot.training.validation import (
    GroupValidation,
    OutOfBagValidation,
    TimeValidation,
    count_folds,
)

_WEIGHT_RANGE = (1e-100, 1e100)
_COMPATIBLE_ROLES = {
    ("ignore", "ignore"),
    ("weight", "ignore"),
    ("validation.column", "ignore"),
    ("validation.column", "features"),
}


def check_roles(request: TrainingRequest) -> None:
    """Refuse a column that the request gives two jobs."""
    role_of: dict[str, str] = {}
    for role, names in _named_columns(request).items():
        for name, count in Counter(names).items():
            if count > 1 and role == "features":
                raise InputError("conflicting_columns", f"'features' names {name!r} {count} times")
            if name in role_of and (role_of[name], role) not in _COMPATIBLE_ROLES:
                message = f"column {name!r} is in both {role_of[name]!r} and {role!r}; choose one"
                raise InputError("conflicting_columns", message)
            role_of[name] = role


def side_columns(request: TrainingRequest) -> list[str]:
    """What training reads beside the features, the target and the validation's column."""
    names = dict.fromkeys([request.weight, *request.slices])
    return [name for name in names if name is not None]


def check_names(request: TrainingRequest, table: Table) -> None:
    """Refuse a column that the table does not have."""
    named = _named_columns(request) | {"slices": request.slices}
    if isinstance(request.validation, TimeValidation) and request.validation.column is not None:
        named["validation.column"] = [request.validation.column]
    for role, names in named.items():
        try:
            table.select(names)
        except InputError as error:
            raise InputError(error.code, f"{role}: {error.message}") from None


def choose_features(request: TrainingRequest, table: Table) -> tuple[list[str], list[WarningItem]]:
    """The features, and what reading the table had to say, where that holds for this training."""
    if request.features is not None:
        # A text column's warnings say that it is left out, which one that is named here is not.
        named = {c.name for c in table.select(request.features).columns if c.type == "text"}
        return request.features, [
            each for each in table.warnings if each.get("column") not in named
        ]
    taken = {name for names in _named_columns(request).values() for name in names}
    free = [column for column in table.columns if column.name not in taken]
    features = [column.name for column in free if column.type != "text"]
    texts = [column.name for column in free if column.type == "text"]
    if not features:
        remedy = "add a column, or ignore fewer"
        if texts:
            remedy = f"identifiers and free text, such as {texts[0]!r}, must be named in 'features'"
        raise InputError("no_features", f"no column is left to learn from; {remedy}")
    # Typing explains each text column that it finds, but not one that `types` asked for.
    explained = {warning.get("column") for warning in table.warnings}
    reason = "is text and was left out; name it in 'features' to use it"
    return features, table.warnings + [
        warn("text_column", f"column {name!r} {reason}", name)
        for name in texts
        if name not in explained
    ]


def read_weights(table: Table, name: str | None, rows: Integers) -> Floats:
    """The weights of some rows: numbers that are present and not negative."""
    if name is None:
        return np.broadcast_to(1.0, len(rows))
    column_type = table.column(name).type
    if column_type != "number":
        message = f"weight column {name!r} must hold numbers, but its type is {column_type}"
        raise InputError("invalid_weight", message)
    weights: Floats = table.data[name].cast(pa.float64(), safe=False).to_numpy()[rows]
    # Beyond this range, sums and squares of weights overflow or vanish.
    smallest, largest = _WEIGHT_RANGE
    unusable = np.flatnonzero((weights != 0) & ~((weights >= smallest) & (weights <= largest)))
    if len(unusable):
        value = weights[unusable[0]]
        fault = "is empty" if np.isnan(value) else f"holds {value:g}"
        others = f" (and {len(unusable) - 1} more are unusable)" if len(unusable) > 1 else ""
        raise InputError(
            "invalid_weight",
            f"weight column {name!r} {fault} in data row {rows[unusable[0]] + 1}{others}; a "
            f"weight must be positive ({smallest:g} to {largest:g}), or 0 to leave its row out",
        )
    if not weights.any():
        raise InputError("invalid_weight", f"weight column {name!r} is 0 in every row")
    return weights


def _named_columns(request: TrainingRequest) -> dict[str, list[str]]:
    validation = request.validation
    return {
        "target": [request.target],
        "validation.column": [validation.column] if isinstance(validation, GroupValidation) else [],
        "weight": [] if request.weight is None else [request.weight],
        "features": request.features or [],
        "ignore": request.ignore,
    }


# MERGED from woodlot.training.request_size:
# Measures how much work a training request asks for, before any of it is done.


_MOST_MEMBERS = 2000


def check_extent(candidates: Iterable[Candidate]) -> None:
    """Refuse candidates that would take long even to check."""
    budget, n_members = TextBudget(), 0
    for candidate in candidates:
        budget.write_out(candidate)
        n_members += _count_members(candidate.params)
        if n_members > _MOST_MEMBERS:
            raise InputError(
                "too_many_members",
                f"the request nests more than the limit of {_MOST_MEMBERS:,} learners over all its "
                "candidates; list fewer, or repeat one with 'bagging'",
            )


def _count_members(value: Any, level: int = 1) -> int:
    """A member counts once for each learner above it, since each of those checks it again."""
    if isinstance(value, dict) and "algorithm" in value:
        return level + _count_members(list(value.values()), level + 1)
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sum(_count_members(part, level) for part in parts)
    return 0


# MERGED from woodlot.training.request_checks:
# Refuses a request whose parts do not go together, whatever its table holds.


def check_request(
    request: TrainingRequest, task: Task | None = None, limits: Limits = DEFAULT_LIMITS
) -> None:
    """Without a task, given here or in the request, refuse only what would suit none."""
    task = task or request.task
    check_roles(request)
    if request.refit is False and count_folds(request.validation) > 1:
        raise InputError(
            "invalid_validation",
            f"'refit' cannot be false with {request.validation.method} validation in folds, which "
            "evaluates several models; use a holdout to serve the evaluated model",
        )
    _check_metric(request, task)
    if task is not None:
        _check_task(request, task)
    drawn = list_candidates(request, limits)
    check_extent(candidate for _, candidate in drawn)
    check_extent(every_value(request, limits))
    undrawn = (("search.space", each) for each in every_value(request, limits))
    for origin, candidate in itertools.chain(drawn, undrawn):
        with within(origin):
            _check_candidate(candidate, request.target, task)
    if isinstance(request.validation, OutOfBagValidation):
        _check_out_of_bag(request)


def within(origin: str) -> AbstractContextManager[None]:
    """Name this part of the request in any refusal."""
    return prefix_errors(origin) if origin else nullcontext()


def _check_candidate(candidate: Candidate, target: str, task: Task | None) -> None:
    if candidate.resampler is not None:
        build_resampler(candidate.resampler)
        if task == "regression":
            raise InputError(
                "invalid_resampler",
                f"resampler {candidate.resampler.name!r} balances classes, but {target!r} is a "
                "regression target; leave 'resampler' out, or set 'task' to 'multiclass'",
            )
    if task is None:
        check_for_any_task(candidate.algorithm, candidate.params)
    else:
        build_learner(candidate.algorithm, candidate.params, task)


def _check_task(request: TrainingRequest, task: Task) -> None:
    for name in ("positive_class", "threshold"):
        if getattr(request, name) is not None and task != "binary":
            raise InputError(
                f"invalid_{name}",
                f"{name!r} applies to a target with two classes, but {request.target!r} is a "
                f"{task} target; leave it out",
            )
    if task == "regression" and request.calibration not in ("auto", "none"):
        message = f"'calibration' applies to classes, but {request.target!r} is a regression target"
        raise InputError("invalid_calibration", f"{message}; leave it out")


def _check_metric(request: TrainingRequest, task: Task | None) -> None:
    choices = rankable_metrics(task)
    if request.metric is not None and request.metric not in choices:
        raise InputError(
            "invalid_metric",
            f"{request.metric!r} is no metric{f' for a {task} target' if task else ''}"
            f"{did_you_mean(request.metric, choices) or '.'} The choices are {', '.join(choices)}.",
        )


def _check_out_of_bag(request: TrainingRequest) -> None:
    bagged = [name for name, entry in ALGORITHMS.items() if entry.classifier._has_oob_score]
    if request.compares:
        problem = "cannot compare candidates, which must be scored on the same folds"
    elif request.resampler is not None:
        problem = "cannot follow a resampler, whose copies of a row would be in the bag without it"
    elif request.algorithm not in bagged:
        problem = f"needs one of the algorithms {', '.join(bagged)}, not {request.algorithm!r}"
    else:
        return
    raise InputError("invalid_validation", f"validation method 'oob' {problem}; use 'kfold'")
