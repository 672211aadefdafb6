"""Builds the catalogue's learners and resamplers from a request's JSON, or says what is wrong."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from woodlot import resampling
from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.other_libraries import PARAMETERS, advice, our_name
from woodlot.learners.base import Learner
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.parameters import (
    default_values,
    parameter_schemas,
    parameters_from_json,
    refuse_request_fields,
    takes_learners,
)
from woodlot.schema import Task
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS

Entry = TypeVar("Entry")
LEAF_SIZES = ("min_samples_leaf", "min_weight_fraction_leaf")
_MAX_NESTING = 8
_FULLY_GROWN = ("decision_tree", "random_forest", "extra_trees")
_LEARNER_FORM = '{"algorithm": NAME, "params": {...}}'
_EQUIVALENTS = {
    **dict.fromkeys(["xgboost", "xgb", "lightgbm", "lgbm", "catboost"], "extreme_boosting"),
    **dict.fromkeys(["logistic", "logistic_regression", "ridge", "lasso"], "linear"),
}
"""Names from other libraries. They are rejected, but the message suggests the equivalent."""


def build_learner(
    algorithm: str,
    params: Mapping[str, Any],
    task: Task,
    depth: int = 0,
    *,
    objective: ObjectiveChoice | None = None,
    has_exposure: bool = False,
) -> Learner:
    """Validate `params` and construct the learner, with any learners nested in them."""
    cls = _learner_class(algorithm, params, task)
    learner = cls(**_arguments(cls, params, task, depth))
    if objective is not None:
        # Trees and forests would refuse a deviance, though on rates their leaves minimise it.
        leaves_minimise_it = has_exposure and objective.power and has_mean_leaves(algorithm, params)
        if not leaves_minimise_it:
            learner.set_params(objective=objective)
    learner._check_parameters()
    return learner


def build_resampler(name: str, params: Mapping[str, Any]) -> resampling.Resampler:
    cls = _look_up("resampler", name, RESAMPLERS).resampler
    resampler = cls(**parameters_from_json(cls, params))
    resampler._check_parameters()
    return resampler


def resolved_params(algorithm: str, params: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Valid parameters with every default written out, in nested learners too."""
    if not ALGORITHMS[algorithm].takes_params:
        return {}
    cls = _learner_class(algorithm, params, task)

    def resolved(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": resolved_params(name, nested, task)}

    return default_values(cls) | _with_nested(cls, params, resolved)


def check_for_any_task(algorithm: str, params: Mapping[str, Any]) -> None:
    """Reject a parameter that suits neither the classifier nor the regressor."""
    tasks = _look_up("algorithm", algorithm, ALGORITHMS).learners
    classes = {
        task: _learner_class(algorithm, params, task) for task in tasks if task != "multiclass"
    }
    for name, value in params.items():
        errors = []
        for task, cls in classes.items():
            try:
                _arguments(cls, {name: value}, task, depth=0)
            except InputError as error:
                errors.append(error)
        if len(errors) == len(classes):
            # An invalid value for one task says more than an unknown name for the other.
            specific = [each for each in errors if each.code == "invalid_parameter"]
            messages = dict.fromkeys(error.message for error in specific or errors[:1])
            raise InputError((specific or errors)[0].code, "; for regression, ".join(messages))


def has_mean_leaves(algorithm: str, params: Mapping[str, Any]) -> bool:
    """Whether a regressor averages trees whose leaves hold the weighted mean of their rows.

    That mean minimises every Tweedie deviance, and within a node the gain in squared error ranks
    splits as the deviance does, to second order. So with leaves that are large enough to hold a
    positive rate, such a learner serves those objectives as it is.
    """
    if algorithm != "bagging":
        return algorithm in _FULLY_GROWN
    member = params.get("estimator")
    return member is None or has_mean_leaves(member["algorithm"], member.get("params") or {})


def with_min_leaf_weight(
    algorithm: str, params: Mapping[str, Any], fraction: float
) -> dict[str, Any]:
    """A regressor's valid parameters, with this default leaf size for trees that grow in full.

    A learner whose leaf size is given keeps it. Nested learners get the default too.
    """

    def sized(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": with_min_leaf_weight(name, nested, fraction)}

    if algorithm == "bagging" and params.get("estimator") is None:
        params = {**params, "estimator": {"algorithm": "decision_tree"}}
    params = _with_nested(_learner_class(algorithm, params, "regression"), params, sized)
    if algorithm in _FULLY_GROWN and params.keys().isdisjoint(LEAF_SIZES):
        params["min_weight_fraction_leaf"] = fraction
    return params


def _look_up(kind: str, name: str, entries: Mapping[str, Entry]) -> Entry:
    if name not in entries:
        meant = _EQUIVALENTS.get(name.lower(), name)
        raise InputError(
            f"unknown_{kind}",
            f"there is no {kind} {name!r}{did_you_mean(meant, entries) or '.'} "
            f"The choices are {', '.join(entries)}.",
        )
    return entries[name]


def _learner_class(algorithm: str, params: Mapping[str, Any], task: Task) -> type[Learner]:
    entry = _look_up("algorithm", algorithm, ALGORITHMS)
    if params and not entry.takes_params:
        refuse_request_fields(params)
        raise InputError(
            "unknown_parameter",
            f"algorithm {algorithm!r} chooses its own settings and takes no 'params'; "
            f"{_how_to_set(params, task)}",
        )
    if task not in entry.learners:
        every = [name for name, other in ALGORITHMS.items() if task in other.learners]
        others = ", ".join(_algorithms_taking(params, task) or every)
        raise InputError(
            "invalid_algorithm",
            f"algorithm {algorithm!r} only classifies, but the task is {task}; set 'task' to "
            f"'multiclass' if the target holds classes, or choose one of {others}",
        )
    return entry.learners[task]


def _algorithms_taking(names: Collection[str], task: Task) -> list[str]:
    """The algorithms that can do the task, and have all these parameters."""
    return [
        algorithm
        for algorithm, entry in ALGORITHMS.items()
        if task in entry.learners and entry.parameters(task).keys() >= set(names)
    ]


def _how_to_set(params: Mapping[str, Any], task: Task) -> str:
    """Name the algorithms that take all the parameters, or else the first one that any takes."""
    # The names of other libraries are most often those of their boosters.
    boosting = parameter_schemas(ALGORITHMS["extreme_boosting"].learners[task])
    ours = {
        name: name if _algorithms_taking([name], task) else our_name(name, PARAMETERS, boosting)
        for name in params
    }
    for names in (list(params), *([name] for name in params)):
        if algorithms := _algorithms_taking([ours[name] for name in names], task):
            listed = ", ".join(
                repr(name) if ours[name] == name else f"{name!r} (here {ours[name]!r})"
                for name in names
            )
            choice = "the algorithm" if len(algorithms) == 1 else "one of the algorithms"
            return f"to set {listed}, choose {choice} {', '.join(algorithms)}"
    name = next(iter(params))
    hint = advice(name, PARAMETERS)
    return f"no algorithm has {name!r}{f'.{hint}' if hint else did_you_mean(name, boosting)}"


def _arguments(cls: type, params: Mapping[str, Any], task: Task, depth: int) -> dict[str, Any]:
    """The validated constructor arguments, with nested learners built."""

    def build(name: str, nested: Mapping[str, Any]) -> Learner:
        if depth == _MAX_NESTING:
            raise InputError("invalid_parameter", f"learners nest at most {_MAX_NESTING} deep")
        return build_learner(name, nested, task, depth + 1)

    return parameters_from_json(cls, _with_nested(cls, params, build))


def _with_nested(
    cls: type, params: Mapping[str, Any], convert: Callable[[str, Mapping[str, Any]], Any]
) -> dict[str, Any]:
    """The parameters, with `convert(algorithm, params)` in place of each nested learner."""

    def convert_at(path: str, choice: Any) -> Any:
        if not _is_learner_json(choice):
            raise InputError(
                "invalid_parameter",
                f"{path} must be written {_LEARNER_FORM}, not {choice!r}. "
                f"The names are {', '.join(ALGORITHMS)}.",
            )
        with prefix_errors(path):
            return convert(choice["algorithm"], choice.get("params") or {})

    result = dict(params)
    for name, value in params.items():
        arity = None if value is None else takes_learners(parameter_schemas(cls).get(name, {}))
        if arity == "one":
            result[name] = convert_at(name, value)
        elif arity == "list":
            if not isinstance(value, list) or not value:
                message = f"{name} must be a list of at least one {_LEARNER_FORM}, not {value!r}"
                raise InputError("invalid_parameter", message)
            result[name] = [convert_at(f"{name}[{i}]", each) for i, each in enumerate(value)]
    return result


def _is_learner_json(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"algorithm", "params"}
        and isinstance(value.get("algorithm"), str)
        and isinstance(value.get("params"), dict | None)
    )
