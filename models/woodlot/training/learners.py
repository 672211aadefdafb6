"""Builds the learner that a request describes, and the learners nested in its parameters."""

from collections.abc import Callable, Mapping
from typing import Any

from woodlot.base.errors import InputError
from woodlot.learners.base import Learner
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.parameters import (
    default_values,
    parameter_schemas,
    parameters_from_json,
    takes_learners,
)
from woodlot.schema import Task
from woodlot.training.catalogue import ALGORITHMS, look_up

MAX_DEPTH = 8

_FORM = '{"algorithm": NAME, "params": {...}}'


def build_learner(algorithm: str, params: Mapping[str, Any], task: Task, depth: int = 0) -> Learner:
    owner = _owner(algorithm, params, task)
    learner = owner(**_arguments(owner, params, task, depth))
    learner._check_parameters()
    return learner


def resolved_params(algorithm: str, params: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Valid parameters with every default written out, in nested learners too."""
    if not ALGORITHMS[algorithm].takes_params:
        return {}
    owner = _owner(algorithm, params, task)

    def resolved(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": resolved_params(name, nested, task)}

    return default_values(owner) | _with_nested(owner, params, resolved)


def check_for_any_task(algorithm: str, params: Mapping[str, Any]) -> None:
    """Refuse a parameter that would suit neither the classifier nor the regressor."""
    tasks = look_up("algorithm", algorithm, ALGORITHMS).learners
    owners = {task: _owner(algorithm, params, task) for task in tasks if task != "multiclass"}
    for name, value in params.items():
        refusals = []
        for task, owner in owners.items():
            try:
                _arguments(owner, {name: value}, task, depth=0)
            except InputError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(owners):
            telling = [each for each in refusals if each.code == "invalid_parameter"]
            messages = dict.fromkeys(refusal.message for refusal in telling or refusals[:1])
            raise InputError((telling or refusals)[0].code, "; for regression, ".join(messages))


def _owner(algorithm: str, params: Mapping[str, Any], task: Task) -> type[Learner]:
    entry = look_up("algorithm", algorithm, ALGORITHMS)
    if params and not entry.takes_params:
        others = ", ".join(name for name, other in ALGORITHMS.items() if other.takes_params)
        raise InputError(
            "unknown_parameter",
            f"algorithm {algorithm!r} chooses its own settings and takes no 'params'; to set "
            f"{next(iter(params))!r}, name one of {others} as 'algorithm'",
        )
    if task not in entry.learners:
        others = ", ".join(name for name, other in ALGORITHMS.items() if task in other.learners)
        raise InputError(
            "invalid_algorithm",
            f"algorithm {algorithm!r} only classifies, but the task is {task}; set 'task' to "
            f"'multiclass' if the target holds classes, or choose one of {others}",
        )
    return entry.learners[task]


def _arguments(owner: type, params: Mapping[str, Any], task: Task, depth: int) -> dict[str, Any]:
    def built(name: str, nested: Mapping[str, Any]) -> Learner:
        if depth == MAX_DEPTH:
            raise InputError("invalid_parameter", f"learners nest at most {MAX_DEPTH} deep")
        return build_learner(name, nested, task, depth + 1)

    return parameters_from_json(owner, _with_nested(owner, params, built))


def _with_nested(
    owner: type, params: Mapping[str, Any], convert: Callable[[str, Mapping[str, Any]], Any]
) -> dict[str, Any]:
    """The parameters, with `convert(algorithm, params)` in place of each nested learner."""

    def converted(path: str, choice: Any) -> Any:
        if not _is_choice(choice):
            raise InputError(
                "invalid_parameter",
                f"{path} must be written {_FORM}, not {choice!r}. "
                f"The names are {', '.join(ALGORITHMS)}.",
            )
        with prefix_errors(path):
            return convert(choice["algorithm"], choice.get("params") or {})

    result = dict(params)
    for name, value in params.items():
        how_many = None if value is None else takes_learners(parameter_schemas(owner).get(name, {}))
        if how_many == "one":
            result[name] = converted(name, value)
        elif how_many == "list":
            if not isinstance(value, list) or not value:
                message = f"{name} must be a list of at least one {_FORM}, not {value!r}"
                raise InputError("invalid_parameter", message)
            result[name] = [converted(f"{name}[{at}]", each) for at, each in enumerate(value)]
    return result


def _is_choice(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"algorithm", "params"}
        and isinstance(value.get("algorithm"), str)
        and isinstance(value.get("params"), dict | None)
    )
