"""Typed parameters, declared once as the annotated fields of a learner or resampler.

The constructor, the library's checks, request validation and the catalogue all come from those
fields.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Annotated, Any, Literal, dataclass_transform, get_type_hints

import numpy as np
import pydantic
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError, did_you_mean
from woodlot.runtime.threads import thread_count

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
ProperFraction = Annotated[float, Field(gt=0, lt=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
CountOrFraction = Count | Fraction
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
"""How a request writes a parameter that is itself a learner."""

_REQUEST_FIELDS = frozenset({"positive_class"})
"""Parameters in the library that a request sets beside `params`, for all its learners at once."""


def about(description: str) -> Any:
    """Describe a parameter: `depth: Annotated[Count, about("...")] = 6`."""
    return Field(description=description)


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(dataclasses.field,))
class _Declarative(BaseEstimator):  # type: ignore[misc]
    """Gives each subclass the keyword constructor that scikit-learn expects.

    A parameter that scikit-learn also takes by position is a `field` with `kw_only=False`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        super().__init_subclass__(**options)


class Estimator(_Declarative):
    """A scikit-learn estimator whose parameters are its annotated fields.

    Whatever has no underscore is promised to users. So the methods that the rest of Woodlot calls
    on learners and resamplers have one too.
    """

    random_state: Annotated[
        Seed | SkipJsonSchema[np.random.RandomState] | None,
        about("The seed. One seed gives one result, on any number of threads."),
    ] = None
    n_jobs: Annotated[int | None, about("Threads to use; by default all that are available.")] = (
        None
    )

    def _check_parameters(self) -> None:
        """Raise an `InputError` for a value, or a combination of values, that is not allowed."""
        check_values(type(self), self.get_params(deep=False))

    def _inactive_parameters(self) -> dict[str, str]:
        """The parameters that the others leave without effect, and what each would need."""
        return {}

    def _warn_of_unused_parameters(self, context: FitContext) -> None:
        for name, needed in self._inactive_parameters().items():
            if getattr(self, name) != getattr(type(self), name):  # The class has the default.
                message = f"{name!r} was not needed: it applies only with {needed}"
                context.warn("parameter_unused", message)

    def _root_context(self) -> FitContext:
        """The context of a fit that a library user starts."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return FitContext(n_threads=thread_count(self.n_jobs), seed=int(seed))

    def _nested_context(self, context: FitContext) -> FitContext:
        """The context of a nested fit: a seed or a lower thread count set here wins."""
        if isinstance(self.random_state, int | np.integer):
            context = dataclasses.replace(context, seed=int(self.random_state))
        if self.n_jobs is not None:
            n_threads = min(context.n_threads, thread_count(self.n_jobs))
            context = dataclasses.replace(context, n_threads=n_threads)
        return context


@functools.cache
def parameter_model(owner: type) -> type[pydantic.BaseModel]:
    """The pydantic model of a class's parameters."""
    hints = get_type_hints(owner, include_extras=True)
    fields: dict[str, Any] = {
        field.name: (hints[field.name], field.default) for field in dataclasses.fields(owner)
    }
    config = pydantic.ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )
    return pydantic.create_model(f"{owner.__name__}Parameters", __config__=config, **fields)


@functools.cache
def _all_schemas(owner: type) -> dict[str, dict[str, Any]]:
    return dict(parameter_model(owner).model_json_schema()["properties"])


def parameter_schemas(owner: type) -> dict[str, dict[str, Any]]:
    """The type, range, default and description of each of a request's `params`, as JSON Schema."""
    return {name: each for name, each in _all_schemas(owner).items() if name not in _REQUEST_FIELDS}


def default_values(owner: type) -> dict[str, Any]:
    return {name: schema["default"] for name, schema in parameter_schemas(owner).items()}


def takes_learners(schema: Mapping[str, Any]) -> Literal["one", "list"] | None:
    """Whether a parameter holds a nested learner, or a list of them."""
    for option in schema.get("anyOf", [schema]):
        if option.get("format") == "learner":
            return "one"
        if option.get("items", {}).get("format") == "learner":
            return "list"
    return None


def check_values(owner: type, values: Mapping[str, Any]) -> None:
    """Refuse a value out of range, and say what is allowed."""
    try:
        parameter_model(owner).model_validate(_plain(dict(values)))
    except pydantic.ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        allowed = _in_words(_all_schemas(owner)[name])
        message = f"parameter {name!r} must be {allowed}, not {values[name]!r}"
        raise InputError("invalid_parameter", message) from None


def _plain(value: Any) -> Any:
    """Python's own numbers and lists in place of NumPy's, which grid searches pass."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def parameters_from_json(owner: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Check a request's parameters. JSON does not tell 5.0 from 5, nor 1.0 from 1.

    So a whole number counts as one, except that 1 means all where it could be a share.
    """
    schemas, converted = parameter_schemas(owner), {}
    for name, value in values.items():
        if name in _REQUEST_FIELDS:
            message = f"{name!r} is a field of the request itself; move it out of 'params'"
            raise InputError("unknown_parameter", message)
        if name not in schemas:
            raise InputError(
                "unknown_parameter",
                f"{owner.__name__} has no parameter {name!r}{did_you_mean(name, schemas) or '.'} "
                f"Its parameters are {', '.join(sorted(schemas))}.",
            )
        options = schemas[name].get("anyOf", [schemas[name]])
        takes_count = any(option.get("type") == "integer" for option in options)
        takes_all = any(option.get("maximum") == 1 for option in options)
        if type(value) in (int, float) and takes_all and value == 1:
            value = 1.0
        elif type(value) is float and takes_count and value.is_integer():
            value = int(value)
        converted[name] = value
    check_values(owner, converted)
    return converted


def resolve_count(value: float, total: int) -> int:
    """Resolve a share of `total` (a float) or a count (an integer), to at least 1."""
    return int(value) if isinstance(value, int | np.integer) else max(1, int(value * total))


_TYPE_WORDS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "text",
    "null": "null",
    "array": "a list",
    "object": "a mapping",
}
_BOUND_WORDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def _in_words(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return ", or ".join(_in_words(option) for option in schema["anyOf"])
    if schema.get("format") == "learner":
        return "one of Woodlot's own learners (no other can be stored)"
    if "const" in schema:
        return repr(schema["const"])
    if "enum" in schema:
        return "one of " + ", ".join(map(repr, schema["enum"]))
    words = _TYPE_WORDS.get(schema.get("type", ""), "a value")
    if schema.get("minItems") == 1:
        words = "a list, not empty,"
    bounds = [f"{word} {schema[key]}" for key, word in _BOUND_WORDS.items() if key in schema]
    entries = schema.get("items") or schema.get("additionalProperties")
    if isinstance(entries, Mapping):
        return f"{words} whose entries are each {_in_words(entries)}"
    return f"{words} ({' and '.join(bounds)})" if bounds else words
