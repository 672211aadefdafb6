"""Typed hyperparameters: their common types, validation and JSON Schema.

A learner or resampler declares each parameter once, as an annotated field:

    max_depth: Annotated[Count | None, about("The maximum depth of a tree.")] = 6

Its constructor, its validation in the library and in requests, and its entry in the catalogue are
all derived from those fields.
"""

import dataclasses
import functools
import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
import pydantic
from pydantic import Field

from woodlot.base.errors import InputError, UnknownParameterError, did_you_mean
from woodlot.base.other_libraries import ARGUMENTS, OBJECTIVES, PARAMETERS, advice, our_name

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
ProperFraction = Annotated[float, Field(gt=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
CountOrFraction = Count | Fraction
"""As in scikit-learn, an integer is a count and a float is a fraction. See `resolve_count`."""
TreeCount = Annotated[int, Field(ge=1, le=100_000)]

LEARNER_SCHEMA: dict[str, Any] = {
    "type": "object",
    "format": "learner",
    "properties": {
        "algorithm": {"type": "string", "description": "The name of any algorithm."},
        "params": {"type": "object", "description": "That algorithm's parameters."},
    },
    "required": ["algorithm"],
    "additionalProperties": False,
}
"""The JSON Schema of a parameter that is itself a learner."""

_REQUEST_FIELDS = frozenset({"positive_class", "objective"})
"""Library parameters that a request sets at its top level, outside `params`."""
_OF_BOOSTERS = (
    "eval_set",
    "eval_sample_weight",
    "eval_names",
    "eval_metric",
    "callbacks",
    "init_model",
)
_MAX_NAMES_ANSWERED = 30
_REQUEST_ADVICE = {
    "eval_set": " The request's 'validation' says which rows are held out.",
    "eval_metric": " None is needed: a report has every metric, and the request's own 'metric' "
    "ranks candidates.",
    "verbose": " None is needed: a job reports its progress.",
}


def about(description: str) -> Any:
    """Attach a description to a parameter. Users see it in the catalogue and on forms."""
    return Field(description=description)


def resolve_count(value: float, total: int) -> int:
    """An integer as it is, or a float as that fraction of `total` and at least 1."""
    return int(value) if isinstance(value, int | np.integer) else max(1, int(value * total))


@functools.cache
def _parameter_model(estimator_class: type) -> type[pydantic.BaseModel]:
    """A strict pydantic model with one field for each of the class's parameters."""
    hints = get_type_hints(estimator_class, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], field.default)
        for field in dataclasses.fields(estimator_class)
    }
    config = pydantic.ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )
    return pydantic.create_model(
        f"{estimator_class.__name__}Parameters", __config__=config, **fields
    )


@functools.cache
def _all_schemas(estimator_class: type) -> dict[str, dict[str, Any]]:
    return dict(_parameter_model(estimator_class).model_json_schema()["properties"])


def parameter_schemas(estimator_class: type) -> dict[str, dict[str, Any]]:
    """The JSON Schema of each parameter that a request may set in `params`."""
    return {
        name: schema
        for name, schema in _all_schemas(estimator_class).items()
        if name not in _REQUEST_FIELDS
    }


def default_values(estimator_class: type) -> dict[str, Any]:
    """The default of each parameter that a request may set in `params`."""
    return {name: schema["default"] for name, schema in parameter_schemas(estimator_class).items()}


def takes_learners(schema: Mapping[str, Any]) -> Literal["one", "list"] | None:
    """Whether a parameter with this schema holds one nested learner, a list of them, or none."""
    for option in schema.get("anyOf", [schema]):
        if option.get("format") == "learner":
            return "one"
        if option.get("items", {}).get("format") == "learner":
            return "list"
    return None


def check_values(estimator_class: type, values: Mapping[str, Any]) -> None:
    """Raise an `InputError` that says what is allowed, if a value has the wrong type or range."""
    try:
        _parameter_model(estimator_class).model_validate(_to_builtin(dict(values)))
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        allowed = _describe_allowed(_all_schemas(estimator_class)[name])
        message = f"parameter {name!r} must be {allowed}, not {values[name]!r}"
        if name == "max_depth" and str(values[name]) == "-1":
            message += "; in place of LightGBM's -1, no limit is null, or None in Python"
        raise InputError("invalid_parameter", message) from None


def _to_builtin(value: Any) -> Any:
    """Convert NumPy scalars and arrays, which grid searches pass, to Python numbers and lists."""
    if isinstance(value, dict):
        return {key: _to_builtin(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(entry) for entry in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def parameters_from_json(estimator_class: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a request's `params`, and return them as constructor arguments.

    JSON does not distinguish 5.0 from 5. So a whole number becomes an integer, except that 1
    becomes 1.0, meaning "all", for a parameter that also accepts a fraction.
    """
    refuse_request_fields(values)
    schemas, converted = parameter_schemas(estimator_class), {}
    if hints := {name: _request_advice(name) for name in values if name not in schemas}:
        raise _unknown_names(estimator_class.__name__, hints, schemas)
    for name, value in values.items():
        options = schemas[name].get("anyOf", [schemas[name]])
        takes_count = any(option.get("type") == "integer" for option in options)
        takes_fraction = any(option.get("maximum") == 1 for option in options)
        if type(value) in (int, float) and takes_fraction and value == 1:
            value = 1.0
        elif type(value) is float and takes_count and value.is_integer():
            value = int(value)
        converted[name] = value
    check_values(estimator_class, converted)
    return converted


def refuse_request_fields(params: Mapping[str, Any]) -> None:
    """Reject what belongs at a request's top level, under our name or another library's."""
    for name, value in params.items():
        if (ours := our_name(name, PARAMETERS, _REQUEST_FIELDS)) in _REQUEST_FIELDS:
            message = f"{ours!r} is a field of the request itself; move it out of 'params'"
            if ours != name:
                message = f"there is no parameter {name!r}.{advice(name, PARAMETERS)} {message}"
            if hint := advice(str(value), OBJECTIVES):
                message += f". As for {value!r}:{hint}"
            raise InputError("unknown_parameter", message)


def _request_advice(name: str) -> str:
    """What a request has in place of an argument of the library's `fit`."""
    return _REQUEST_ADVICE.get(our_name(name, ARGUMENTS), "")


def unknown_arguments(estimator_class: type, method: str, names: Sequence[str]) -> InputError:
    """The error for keywords that the constructor, `fit` or a method that predicts lacks."""
    owner = estimator_class.__name__ + ("" if method == "__init__" else f".{method}")
    hints = {name: _argument_advice(estimator_class, method, name) for name in names}
    return _unknown_names(owner, hints, _argument_names(estimator_class, method))


def _argument_names(estimator_class: type, method: str) -> list[str]:
    return list(inspect.signature(getattr(estimator_class, method)).parameters)[1:]


def _argument_advice(estimator_class: type, method: str, name: str) -> str:
    known, of_fit, of_constructor = (
        _argument_names(estimator_class, each) for each in (method, "fit", "__init__")
    )
    hint = advice(name, ARGUMENTS, known)
    if (
        method != "__init__"
        and (ours := our_name(name, PARAMETERS, of_constructor)) in of_constructor
    ):
        return f" Pass {ours!r} to the constructor."
    if method != "fit" and (ours := our_name(name, ARGUMENTS)) in of_fit:
        return f" Pass {ours!r} to fit."
    if our_name(name, ARGUMENTS) in _OF_BOOSTERS and not hint:
        return " Only the fit of extreme boosting, gradient boosting and auto has such an argument."
    if name == "objective":
        return " None is needed: a classifier's loss follows from the classes in y."
    if method == "__init__" and not advice(name, PARAMETERS, known):
        return hint or getattr(estimator_class, "_advice_on_other_parameters", "")
    return hint


def _unknown_names(owner: str, hints: Mapping[str, str], known: Collection[str]) -> InputError:
    """Answers all the names at once, since code from another library tends to have several."""

    def answer(name: str) -> str:
        hint = hints[name] or advice(name, PARAMETERS, known)
        if not hint and our_name(name, PARAMETERS) != name:
            hint = " It has no counterpart in this algorithm."
        ending = f".{hint}" if hint else did_you_mean(name, known) or "."
        return f"has no parameter {name!r}{ending}"

    answers = [answer(name) for name in itertools.islice(hints, _MAX_NAMES_ANSWERED)]
    separator = "\n" if answers[1:] else " "
    listed = f"Its parameters are {', '.join(sorted(known))}."
    message = f"{owner} {f'{separator}It '.join(answers)}{separator}{listed}"
    return UnknownParameterError("unknown_parameter", message)


_TYPE_NAMES = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "null": "null",
    "array": "a list",
    "object": "a mapping",
}
_BOUND_NAMES = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def _describe_allowed(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in English, such as "a whole number (at least 1)"."""
    if "anyOf" in schema:
        return ", or ".join(_describe_allowed(option) for option in schema["anyOf"])
    if schema.get("format") == "learner":
        return "one of Woodlot's own learners (no other can be stored)"
    if "const" in schema:
        return repr(schema["const"])
    if "enum" in schema:
        return "one of " + ", ".join(map(repr, schema["enum"]))
    type_name = _TYPE_NAMES.get(schema.get("type", ""), "a value")
    if schema.get("minItems") == 1:
        type_name = "a list, not empty,"
    bounds = [f"{name} {schema[key]}" for key, name in _BOUND_NAMES.items() if key in schema]
    entries = schema.get("items") or schema.get("additionalProperties")
    if isinstance(entries, Mapping):
        return f"{type_name} whose entries are each {_describe_allowed(entries)}"
    return f"{type_name} ({' and '.join(bounds)})" if bounds else type_name
