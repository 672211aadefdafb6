"""The checks of a training request that need no rows, and the role of each column.

`check_request` needs only the request, and optionally its task. `check_names` and `choose_features`
also need the table's column names and types.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import rankable_metrics
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.schema import Table, Task
from woodlot.training.builders import build_learner, build_resampler, check_for_any_task
from woodlot.training.candidates import SizeLimit, every_value, list_candidates
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.constraints import (
    check_constrained_candidate,
    check_constrained_task,
    check_required_features,
    required_features,
)
from woodlot.training.request import Candidate, TrainingRequest
from woodlot.training.rows import COLUMN_INPUTS, input_columns
from woodlot.training.validation import (
    GroupValidation,
    OutOfBagValidation,
    TimeValidation,
    count_folds,
)

_MAX_MEMBERS = 2000


def check_request(
    request: TrainingRequest, task: Task | None = None, limits: Limits = DEFAULT_LIMITS
) -> None:
    """Reject a request whose fields are inconsistent.

    If neither `task` nor the request gives the task, reject only what is invalid for every task.
    """
    task = task or request.implied_task
    check_roles(request)
    _check_regression_fields(request)
    if request.refit is False and count_folds(request.validation) > 1:
        raise InputError(
            "invalid_validation",
            f"'refit' cannot be false with {request.validation.method} validation in folds, which "
            "evaluates several models; use a holdout to serve the evaluated model",
        )
    _check_metric(request, task)
    if task is not None:
        _check_task(request, task)
        check_constrained_task(request, task)
    # A random search may not draw an invalid value, so every value is checked as well.
    drawn = list_candidates(request, limits)
    _check_size(candidate for _, candidate in drawn)
    _check_size(every_value(request, limits))
    undrawn = (("search.space", candidate) for candidate in every_value(request, limits))
    for origin, candidate in itertools.chain(drawn, undrawn):
        with within(origin):
            _check_candidate(candidate, request, task)
            check_constrained_candidate(request, candidate)
    if isinstance(request.validation, OutOfBagValidation):
        _check_out_of_bag(request)


def check_roles(request: TrainingRequest) -> None:
    """Reject a column with two conflicting roles, such as target and feature."""
    compatible = {
        (role, "ignore") for role in ("ignore", "validation.column", "exposure", *COLUMN_INPUTS)
    }
    compatible.add(("validation.column", "features"))
    role_of: dict[str, str] = {}
    for role, names in _columns_by_role(request).items():
        for name, count in Counter(names).items():
            if count > 1 and role == "features":
                raise InputError("conflicting_columns", f"'features' names {name!r} {count} times")
            if name in role_of and (role_of[name], role) not in compatible:
                message = f"column {name!r} is in both {role_of[name]!r} and {role!r}; choose one"
                raise InputError("conflicting_columns", message)
            role_of[name] = role


def check_names(request: TrainingRequest, table: Table) -> None:
    """Reject a column name that the table does not have."""
    columns = _columns_by_role(request) | {"slices": request.slices}
    columns |= {"monotone": list(request.monotone), "orders": list(request.orders)}
    if isinstance(request.validation, TimeValidation) and request.validation.column is not None:
        columns["validation.column"] = [request.validation.column]
    for role, names in columns.items():
        try:
            table.select(names)
        except InputError as error:
            raise InputError(error.code, f"{role}: {error.message}") from None


def choose_features(request: TrainingRequest, table: Table) -> tuple[list[str], list[WarningItem]]:
    """The feature columns, and those of the table's warnings that apply to this request.

    By default, the features are all columns that have no other role and are not identifiers.
    """
    if request.features is not None:
        check_required_features(request, request.features)
        # An identifier's warning says that it is left out, which is untrue if it is named here.
        named = {c.name for c in table.select(request.features).columns if c.is_left_out}
        return request.features, [w for w in table.warnings if w.get("column") not in named]
    taken = {name for names in _columns_by_role(request).values() for name in names}
    free = [column for column in table.columns if column.name not in taken]
    required = required_features(request)
    features = [c.name for c in free if not c.is_left_out or c.name in required]
    left_out = [c.name for c in free if c.is_left_out and c.name not in required]
    check_required_features(request, features)
    if not features:
        remedy = "add a column, or ignore fewer"
        if left_out:
            remedy = f"identifiers, such as {left_out[0]!r}, must be named in 'features'"
        raise InputError("no_features", f"no column is left to learn from; {remedy}")
    # Type inference warns of each identifier that it detects, but not of one set in `types`.
    warned = {warning.get("column") for warning in table.warnings}
    reason = (
        "is text without words to learn from, and was left out; name it in 'features' to use it"
    )
    untrue = {("identifier", name) for name in required}
    kept = [each for each in table.warnings if (each["code"], each.get("column")) not in untrue]
    return features, kept + [
        warn("text_column", f"column {name!r} {reason}", name)
        for name in left_out
        if name not in warned
    ]


def warn_of_unused_fields(request: TrainingRequest) -> list[WarningItem]:
    reasons = {}
    if request.params.get("oob_score") and not isinstance(request.validation, OutOfBagValidation):
        reasons["oob_score"] = (
            "the report has out-of-bag metrics only with the validation method 'oob'"
        )
    if request.metric is not None and not request.compares:
        reasons["metric"] = (
            "it only ranks 'candidates' or a 'search', and changes neither the fit nor the report"
        )
    return [
        warn("parameter_unused", f"{name!r} was not needed: {reason}")
        for name, reason in reasons.items()
    ]


def within(origin: str) -> AbstractContextManager[None]:
    """Prefix any `InputError` with a path in the request, such as "candidates[1]"."""
    return prefix_errors(origin) if origin else nullcontext()


def _columns_by_role(request: TrainingRequest) -> dict[str, list[str]]:
    """A time column has no role here, because it remains a feature."""
    validation = request.validation
    return {
        "target": [request.target],
        "validation.column": [validation.column] if isinstance(validation, GroupValidation) else [],
        **{key: [name] for key, name in input_columns(dict(request)).items()},
        "exposure": [] if request.exposure is None else [request.exposure],
        "features": request.features or [],
        "ignore": request.ignore,
    }


def _check_metric(request: TrainingRequest, task: Task | None) -> None:
    choices = rankable_metrics(task)
    if request.metric is not None and request.metric not in choices:
        raise InputError(
            "invalid_metric",
            f"{request.metric!r} is not a metric{f' for a {task} target' if task else ''}"
            f"{did_you_mean(request.metric, choices) or '.'} The choices are {', '.join(choices)}.",
        )


def _check_regression_fields(request: TrainingRequest) -> None:
    """Reject a setting for classes beside one that implies regression."""
    if (implying := request.regression_field) is None:
        return
    candidates = (request, *(request.candidates or ()))
    searched = request.search.space.get("resampler", []) if request.search else []
    for_classes = {
        "task": request.task not in (None, "regression"),
        "resampler": any(each.resampler for each in candidates) or any(searched),
        "threshold": request.threshold is not None,
        "positive_class": request.positive_class is not None,
        "calibration": request.calibration not in ("auto", "none"),
    }
    for name, is_set in for_classes.items():
        if is_set:
            other = f"'task' is {request.task!r}" if name == "task" else f"{name!r} is for classes"
            message = f"{implying!r} is for a regression target, but {other}; leave one of them out"
            raise InputError("conflicting_fields", message)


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


def _check_size(candidates: Iterable[Candidate]) -> None:
    """Reject candidates so large that even checking them would take long."""
    size_limit, n_members = SizeLimit(), 0
    for candidate in candidates:
        size_limit.add(candidate)
        n_members += _count_members(candidate.params)
        if n_members > _MAX_MEMBERS:
            raise InputError(
                "too_many_members",
                f"the request nests more than the limit of {_MAX_MEMBERS:,} learners over all its "
                "candidates; list fewer, or repeat one with 'bagging'",
            )


def _count_members(value: Any, depth: int = 1) -> int:
    """A nested learner counts once for each learner above it, since each of those checks it."""
    if isinstance(value, dict) and "algorithm" in value:
        return depth + _count_members(list(value.values()), depth + 1)
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return sum(_count_members(item, depth) for item in items)
    return 0


def _check_candidate(candidate: Candidate, request: TrainingRequest, task: Task | None) -> None:
    target, has_exposure = request.target, request.exposure is not None
    if candidate.resampler is not None:
        build_resampler(candidate.resampler.name, candidate.resampler.params)
        if task == "regression":
            raise InputError(
                "invalid_resampler",
                f"resampler {candidate.resampler.name!r} balances classes, but {target!r} is a "
                "regression target; leave 'resampler' out, or set 'task' to 'multiclass'",
            )
    if task is None:
        check_for_any_task(candidate.algorithm, candidate.params)
    else:
        build_learner(
            candidate.algorithm,
            candidate.params,
            task,
            objective=candidate.objective,
            has_exposure=has_exposure,
        )


def _check_out_of_bag(request: TrainingRequest) -> None:
    bagged = [name for name, entry in ALGORITHMS.items() if entry.classifier._has_oob_score]
    if request.compares:
        problem = "cannot compare candidates, which must be scored on the same folds"
    elif request.resampler is not None:
        problem = "cannot follow a resampler, which would put copies of out-of-bag rows in the bag"
    elif request.algorithm not in bagged:
        problem = f"needs one of the algorithms {', '.join(bagged)}, not {request.algorithm!r}"
    else:
        return
    raise InputError("invalid_validation", f"validation method 'oob' {problem}; use 'kfold'")
