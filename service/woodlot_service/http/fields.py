"""Validates JSON, form fields and query parameters against pydantic models.

Pydantic's errors are rewritten as one `InputError` that names each field as the user wrote it, and
suggests a fix.
"""

import codecs
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from woodlot.base.errors import InputError, did_you_mean

ModelT = TypeVar("ModelT", bound=BaseModel)
TextFields = list[tuple[str, str]]
"""The names and values of form fields or query parameters. A name may repeat."""
Name = Annotated[
    str | None, Field(max_length=200, pattern=r"^[^\x00]*$", description="Shown in lists.")
]
Notes = Annotated[
    str | None,
    Field(
        max_length=10_000,
        pattern=r"^[^\x00]*$",
        description="Free text, such as the model's purpose and limits. Shown in its report.",
    ),
]

_TAG = "method"
"""The discriminator field of the tagged unions in requests."""
_MAX_ERRORS_SHOWN = 5


def parse_json(text: bytes, what: str = "the body", *, allow_nan: bool = False) -> Any:
    try:
        return from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=allow_nan)
    except ValueError as error:
        message = f"{what} is not valid JSON: {error}"
        if not allow_nan and (b"NaN" in text or b"Infinity" in text):
            message += "; JSON has no NaN or Infinity, so send null for a missing value"
        elif text.lstrip()[:2] in (b"['", b"{'"):
            message += "; JSON needs double quotes, which Python's json.dumps writes"
        raise InputError("invalid_json", message) from error


def from_text(model: type[BaseModel], fields: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Convert form fields or query parameters to the JSON values that the model expects.

    An object is written as JSON text. A list is JSON text, comma-separated, or a repeated field. An
    empty field counts as left out, as in a browser's form.
    """
    values: dict[str, Any] = {}
    for name, text in fields:
        types = _json_types(model).get(name)
        if types is None:
            values[name] = text  # `validate` rejects it, with a suggestion.
        elif text:
            value = _read_text(name, text, types)
            if isinstance(value, list) and isinstance(values.get(name), list):
                values[name] += value
            elif values.setdefault(name, value) != value:
                raise repeated_field(name)
    return values


def validate(model: type[ModelT], values: Any) -> ModelT:
    """Build the model from JSON values, or raise an `InputError` that explains what is wrong."""
    if not isinstance(values, dict):
        raise InputError("invalid_field", "the body must be a JSON object of named fields")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise explain_errors(error.errors(include_url=False), model) from error


def explain_errors(
    errors: Sequence[Mapping[str, Any]], model: type[BaseModel] | None = None
) -> InputError:
    """Combine pydantic's errors. Unknown fields come first, as they explain missing ones."""
    errors = sorted(errors, key=lambda error: error["type"] != "extra_forbidden")
    explained = [_explain_error(error, model) for error in errors[:_MAX_ERRORS_SHOWN]]
    messages = dict.fromkeys(item.message for item in explained)
    return InputError(explained[0].code, "; ".join(messages).replace("?; ", "? Also, "))


def repeated_field(name: str) -> InputError:
    return InputError("invalid_field", f"{name!r} is given twice, with different values")


def suggest(name: str, choices: Sequence[str]) -> str:
    """The end of a message about an unknown name: the closest choice, or else all of them."""
    listed = f"; the choices are {', '.join(choices)}" if choices else "; none is taken here"
    return did_you_mean(name[:100], choices) or listed


def union_members(annotation: Any) -> list[Any]:
    """The types that an annotation allows, except None."""
    if get_origin(annotation) is Annotated:
        return union_members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in union_members(argument)]
    return [] if annotation in (None, NoneType) else [annotation]


def _read_text(name: str, text: str, types: set[str]) -> Any:
    """Convert one field's text, given the JSON types that the field accepts."""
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
        return text  # Validation will say which type was expected.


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


@dataclass(frozen=True)
class _Location:
    """A position in a request: its path as the user writes it, and the type that belongs there.

    Pydantic's own locations also contain union members' names, which are not part of the request.
    """

    path: str
    annotation: Any
    method: str | None = None
    """The tag of the union member that the request chose here, if any."""

    @classmethod
    def of(cls, model: type[BaseModel] | None, steps: Sequence[str | int]) -> "_Location":
        location = cls("", model)
        for step in steps:
            location = location._child(step)
        return location

    @property
    def methods(self) -> dict[str, type[BaseModel]]:
        """The members of the tagged union here, by tag. Empty if the type is not such a union."""
        models = self._models
        return (
            {member.model_fields[_TAG].default: member for member in models} if models[1:] else {}
        )

    @property
    def fields(self) -> list[str]:
        """The field names that an object here may have."""
        chosen = [self.methods[self.method]] if self.method else self._models
        return list(dict.fromkeys(name for model in chosen for name in model.model_fields))

    def path_to(self, step: str | int) -> str:
        if isinstance(step, int):
            return f"{self.path}[{step}]"
        return f"{self.path}.{step}" if self.path else step

    @property
    def _models(self) -> list[type[BaseModel]]:
        classes = [
            member for member in union_members(self.annotation) if get_origin(member) is None
        ]
        return [
            member
            for member in classes
            if isinstance(member, type) and issubclass(member, BaseModel)
        ]

    def _child(self, step: str | int) -> "_Location":
        members = [self.methods[self.method]] if self.method else union_members(self.annotation)
        if len(members) > 1:  # This step names a union member, not a key of the request.
            is_tag = step in self.methods
            return replace(self, method=str(step)) if is_tag else _Location(self.path, None)
        owner = members[0] if members else None
        if field := getattr(owner, "model_fields", {}).get(step):
            return _Location(self.path_to(step), field.annotation)
        is_container = get_origin(owner) in (list, dict)
        return _Location(self.path_to(step), get_args(owner)[-1] if is_container else None)


def _explain_error(error: Mapping[str, Any], model: type[BaseModel] | None) -> InputError:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause
    # FastAPI's locations start with the part of the request: query, path or header.
    location = error["loc"] if model else error["loc"][1:]
    field, kind = _Location.of(model, location), error["type"]
    if kind == "extra_forbidden" and model:
        hint = _unknown_field_hint(str(location[-1]), _Location.of(model, location[:-1]), model)
        return InputError("unknown_field", f"unknown field {field.path!r}{hint}")
    if kind == "missing":
        method = _Location.of(model, location[:-1]).method
        reason = f" with the method {method!r}" if method else ""
        return InputError("missing_field", f"the field {field.path!r} is required{reason}")
    if kind in ("union_tag_not_found", "union_tag_invalid") and isinstance(error["input"], dict):
        return _method_error(error["input"], field)
    message = error["msg"].removeprefix("Value error, ")
    if kind in ("model_type", "model_attributes_type") and field.methods:
        message = f"give a JSON object, whose {_TAG!r} is one of {_methods_with_fields(field)}"
    elif kind in ("model_type", "model_attributes_type") and model:
        message = f"give a JSON object, whose fields are {', '.join(field.fields)}"
    elif kind == "dict_type":
        message = "give a JSON object of names and values"
    if isinstance(error["input"], str | int | float):
        message += f" (got {error['input']!r:.60})"
    return InputError("invalid_field", f"{field.path}: {message}" if field.path else message)


def _unknown_field_hint(name: str, owner: _Location, model: type[BaseModel]) -> str:
    """Say where a misplaced field belongs, or else suggest a spelling."""
    if not owner.path:
        nested = "; a learner's parameters go in 'params'" if "params" in owner.fields else ""
        return did_you_mean(name[:100], owner.fields) or nested + suggest(name, owner.fields)
    holder = f"the method {owner.method!r}" if owner.method else repr(owner.path)
    takes = f"{holder} takes only {', '.join(owner.fields)}"
    if others := [
        method for method, member in owner.methods.items() if name in member.model_fields
    ]:
        return f"; {takes}, and {name!r} goes with {' or '.join(map(repr, others))}"
    if name in model.model_fields:
        return f"; {takes}, and {name!r} goes at the top level of the request"
    return f"; {takes}{did_you_mean(name[:100], owner.fields)}"


def _method_error(given: dict[str, Any], field: _Location) -> InputError:
    """The error for a tagged union whose tag is missing or unknown."""
    path, choices = field.path_to(_TAG), f"the choices are {', '.join(field.methods)}"
    if _TAG not in given:
        return InputError("missing_field", f"the field {path!r} is required; {choices}")
    hint = did_you_mean(str(given[_TAG])[:100], field.methods)
    message = f"{path}: there is no method {given[_TAG]!r:.60}; {choices}{hint}"
    return InputError("invalid_field", message)


def _methods_with_fields(field: _Location) -> str:
    described = []
    for method, member in field.methods.items():
        fields = ", ".join(name for name in member.model_fields if name != _TAG)
        described.append(f"{method} (with {fields})" if fields else method)
    return ", ".join(described)
