"""The request's `monotone` and `orders`: their checks, and the learner that honours them.

A constraint is a promise about every prediction, so one that cannot be kept is always refused.
"""

from collections.abc import Collection

from woodlot.base.errors import InputError
from woodlot.learners.base import Learner
from woodlot.schema import Schema, Task
from woodlot.schema.orders import invalid_order
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.request import Candidate, TrainingRequest

_PARAMETER = "monotone_constraints"
_SIGNS = {"increasing": 1, "decreasing": -1}


def required_features(request: TrainingRequest) -> set[str]:
    """The columns that stay features even if they look like keys."""
    return {*request.monotone, *request.orders}


def check_constrained_task(request: TrainingRequest, task: Task) -> None:
    if request.monotone and task == "multiclass":
        raise InputError(
            "invalid_monotone",
            f"'monotone' applies to an amount or to two classes, but {request.target!r} is a "
            "multiclass target; leave it out, or set 'task' to 'regression' for numbers",
        )


def check_constrained_candidate(request: TrainingRequest, candidate: Candidate) -> None:
    """The algorithm must be known to exist."""
    if not request.monotone:
        return
    able = [name for name, entry in ALGORITHMS.items() if hasattr(entry.classifier, _PARAMETER)]
    if candidate.algorithm not in able:
        raise InputError(
            "invalid_monotone",
            f"algorithm {candidate.algorithm!r} cannot be constrained with 'monotone'; set "
            f"'algorithm' to {' or '.join(map(repr, able))}",
        )
    if candidate.rotation:
        message = "'monotone' applies to columns, which 'rotation' mixes; leave 'rotation' out"
        raise InputError("invalid_monotone", message)


def check_required_features(request: TrainingRequest, features: Collection[str]) -> None:
    for names, refuse in ((request.monotone, _invalid_direction), (request.orders, invalid_order)):
        for name in (name for name in names if name not in features):
            problem = "has another role, so it is not a feature; leave it out"
            if name in request.ignore:
                problem = "is not a feature; leave it out, or take it out of 'ignore'"
            elif name not in (request.target, request.weight, request.exposure):
                problem = "is not a feature; leave it out, or name it in 'features'"
            raise refuse(name, problem)


def check_constrained_columns(request: TrainingRequest, schema: Schema) -> None:
    for column in (column for column in schema.columns if column.name in request.monotone):
        if column.type == "text" and not column.categories:
            raise _invalid_direction(column.name, "is free text, which has no order; leave it out")
        if column.holds_strings and not column.ordered:
            problem = "has categories in no order; give 'orders' for it, from lowest to highest"
            raise _invalid_direction(column.name, problem)
        if column.type == "datetime":
            raise _invalid_direction(
                column.name,
                "is a date, whose month, day and weekday are features too; send it as a number, "
                "such as a count of days",
            )


def constrain(learner: Learner, request: TrainingRequest, schema: Schema) -> None:
    """Add the request's directions to the learner's own `monotone_constraints`."""
    if not request.monotone:
        return
    own, names = getattr(learner, _PARAMETER) or {}, schema.feature_names
    if isinstance(own, list) and len(own) != len(names):
        message = f"{_PARAMETER} has {len(own)} entries for {len(names)} features"
        raise InputError("invalid_parameter", message)
    signs = dict(own if isinstance(own, dict) else zip(names, own, strict=True))
    for name, direction in request.monotone.items():
        if signs.get(name) == -_SIGNS[direction]:
            raise _invalid_direction(
                name, f"is {direction} here, but {signs[name]} in {_PARAMETER}; give only one"
            )
        signs[name] = _SIGNS[direction]
    learner.set_params(**{_PARAMETER: signs})


def _invalid_direction(name: str, problem: str) -> InputError:
    return InputError("invalid_monotone", f"monotone: column {name!r} {problem}")
