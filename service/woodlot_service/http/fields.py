"""Reads pydantic's location of a fault as a place in the request that the user wrote."""

import codecs
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from woodlot.base.errors import InputError, did_you_mean

TAG = "method"
"""The field that tells the members of a request's unions apart."""


@dataclass(frozen=True)
class Place:
    path: str
    annotation: Any
    method: str | None = None
    """The member of a union that was chosen here."""

    @classmethod
    def of(cls, model: type[BaseModel] | None, location: Sequence[str | int]) -> "Place":
        place = cls("", model)
        for step in location:
            place = place._after(step)
        return place

    @property
    def methods(self) -> dict[str, type[BaseModel]]:
        """The members of the union that belongs here, if one does."""
        models = self._models
        return {each.model_fields[TAG].default: each for each in models} if models[1:] else {}

    @property
    def fields(self) -> list[str]:
        """The names that an object here can hold."""
        chosen = [self.methods[self.method]] if self.method else self._models
        return list(dict.fromkeys(name for model in chosen for name in model.model_fields))

    def path_to(self, step: str | int) -> str:
        if isinstance(step, int):
            return f"{self.path}[{step}]"
        return f"{self.path}.{step}" if self.path else step

    @property
    def _models(self) -> list[type[BaseModel]]:
        classes = [each for each in union_members(self.annotation) if get_origin(each) is None]
        return [each for each in classes if isinstance(each, type) and issubclass(each, BaseModel)]

    def _after(self, step: str | int) -> "Place":
        members = [self.methods[self.method]] if self.method else union_members(self.annotation)
        if len(members) > 1:  # The step names a member of the union, and is not in the request.
            is_tag = step in self.methods
            return replace(self, method=str(step)) if is_tag else Place(self.path, None)
        owner = members[0] if members else None
        if field := getattr(owner, "model_fields", {}).get(step):
            return Place(self.path_to(step), field.annotation)
        is_container = get_origin(owner) in (list, dict)
        return Place(self.path_to(step), get_args(owner)[-1] if is_container else None)


def union_members(annotation: Any) -> list[Any]:
    """The types that a value may have, but for null."""
    if get_origin(annotation) is Annotated:
        return union_members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in union_members(each)]
    return [] if annotation in (None, NoneType) else [annotation]


ModelT = TypeVar("ModelT", bound=BaseModel)
TextFields = list[tuple[str, str]]
"""The names and values of form fields or query parameters. A name may repeat."""

Name = Annotated[
    str | None, Field(max_length=200, pattern=r"^[^\x00]*$", description="Shown in lists.")
]

_MOST_FAULTS_SHOWN = 5


def parse_json(text: bytes, what: str = "the body", *, allow_nan: bool = False) -> Any:
    try:
        return from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=allow_nan)
    except ValueError as error:
        message = f"{what} is not valid JSON: {error}"
        if not allow_nan and (b"NaN" in text or b"Infinity" in text):
            message += "; JSON has no NaN or Infinity, so send null for a missing value"
        raise InputError("invalid_json", message) from error


def from_text(model: type[BaseModel], fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The JSON values that form fields or query parameters stand for.

    Objects are JSON text. A list is JSON text, or comma-separated, or the field repeated. An empty
    field is one that was left out, as in a browser's form.
    """
    values: dict[str, Any] = {}
    for name, text in fields:
        types = _json_types(model).get(name)
        if types is None:
            values[name] = text  # Refused by `validate`, with a suggestion.
        elif text:
            value = _read_text(name, text, types)
            if isinstance(value, list) and isinstance(values.get(name), list):
                values[name] += value
            elif values.setdefault(name, value) != value:
                raise repeated_field(name)
    return values


def repeated_field(name: str) -> InputError:
    return InputError("invalid_field", f"{name!r} is given twice, with different values")


def validate(model: type[ModelT], values: Any) -> ModelT:
    if not isinstance(values, dict):
        raise InputError("invalid_field", "the body must be a JSON object of named fields")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise explain(error.errors(include_url=False), model) from error


def explain(
    faults: Sequence[Mapping[str, Any]], model: type[BaseModel] | None = None
) -> InputError:
    """One refusal for pydantic's faults. Unknown fields come first: they explain missing ones."""
    faults = sorted(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    refusals = [_explain_fault(fault, model) for fault in faults[:_MOST_FAULTS_SHOWN]]
    messages = dict.fromkeys(refusal.message for refusal in refusals)
    return InputError(refusals[0].code, "; ".join(messages).replace("?; ", "? Also, "))


def suggest(name: str, choices: Sequence[str]) -> str:
    """The end of a message about an unknown name: the closest choice, or else all of them."""
    listed = f"; the choices are {', '.join(choices)}" if choices else "; none is taken here"
    return did_you_mean(name[:100], choices) or listed


def _explain_fault(fault: Mapping[str, Any], model: type[BaseModel] | None) -> InputError:
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause
    # The framework's locations start with the part of the request: query, path or header.
    location = fault["loc"] if model else fault["loc"][1:]
    place, kind = Place.of(model, location), fault["type"]
    if kind == "extra_forbidden" and model:
        hint = _about_unknown(str(location[-1]), Place.of(model, location[:-1]), model)
        return InputError("unknown_field", f"unknown field {place.path!r}{hint}")
    if kind == "missing":
        method = Place.of(model, location[:-1]).method
        reason = f" with the method {method!r}" if method else ""
        return InputError("missing_field", f"the field {place.path!r} is required{reason}")
    if kind in ("union_tag_not_found", "union_tag_invalid") and isinstance(fault["input"], dict):
        return _about_method(fault["input"], place)
    message = fault["msg"].removeprefix("Value error, ")
    if kind in ("model_type", "model_attributes_type") and place.methods:
        message = f"give a JSON object, whose {TAG!r} is one of {_methods_with_fields(place)}"
    elif kind in ("model_type", "model_attributes_type") and model:
        message = f"give a JSON object, whose fields are {', '.join(place.fields)}"
    if isinstance(fault["input"], str | int | float):
        message += f" (got {fault['input']!r:.60})"
    return InputError("invalid_field", f"{place.path}: {message}" if place.path else message)


def _about_unknown(name: str, owner: Place, model: type[BaseModel]) -> str:
    """A name that is right somewhere else is misplaced, so no spelling is suggested for it."""
    if not owner.path:
        return suggest(name, owner.fields)
    holder = f"the method {owner.method!r}" if owner.method else repr(owner.path)
    takes = f"{holder} takes only {', '.join(owner.fields)}"
    if others := [method for method, each in owner.methods.items() if name in each.model_fields]:
        return f"; {takes}, and {name!r} goes with {' or '.join(map(repr, others))}"
    if name in model.model_fields:
        return f"; {takes}, and {name!r} goes at the top level of the request"
    return f"; {takes}{did_you_mean(name[:100], owner.fields)}"


def _about_method(given: dict[str, Any], place: Place) -> InputError:
    path, choices = place.path_to(TAG), f"the choices are {', '.join(place.methods)}"
    if TAG not in given:
        return InputError("missing_field", f"the field {path!r} is required; {choices}")
    hint = did_you_mean(str(given[TAG])[:100], place.methods)
    message = f"{path}: there is no method {given[TAG]!r:.60}; {choices}{hint}"
    return InputError("invalid_field", message)


def _methods_with_fields(place: Place) -> str:
    described = []
    for method, member in place.methods.items():
        fields = ", ".join(name for name in member.model_fields if name != TAG)
        described.append(f"{method} (with {fields})" if fields else method)
    return ", ".join(described)


def _read_text(name: str, text: str, types: set[str]) -> Any:
    opening = text.lstrip()[:1]
    if (opening == "{" and "object" in types) or (opening == "[" and "array" in types):
        return parse_json(text.encode(), f"the field {name!r}")
    if "string" in types:
        return text
    if "array" in types:
        return [item.strip() for item in text.split(",")]
    try:
        return parse_json(text.encode())
    except InputError:
        return text  # Validation says what was expected instead.


@functools.cache
def _json_types(model: type[BaseModel]) -> dict[str, set[str]]:
    """The JSON types that each field accepts."""
    schema = model.model_json_schema()

    def types_of(part: dict[str, Any]) -> set[str]:
        if "$ref" in part:
            return types_of(schema["$defs"][part["$ref"].rpartition("/")[2]])
        members = part.get("anyOf", part.get("oneOf", []))
        return {part.get("type", "any")}.union(*map(types_of, members))

    return {name: types_of(part) for name, part in schema["properties"].items()}
