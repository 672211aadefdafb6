"""Reads pydantic's location of a fault as a place in the request that the user wrote."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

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
        classes = [each for each in _members(self.annotation) if get_origin(each) is None]
        return [each for each in classes if isinstance(each, type) and issubclass(each, BaseModel)]

    def _after(self, step: str | int) -> "Place":
        members = [self.methods[self.method]] if self.method else _members(self.annotation)
        if len(members) > 1:  # The step names a member of the union, and is not in the request.
            is_tag = step in self.methods
            return replace(self, method=str(step)) if is_tag else Place(self.path, None)
        owner = members[0] if members else None
        if field := getattr(owner, "model_fields", {}).get(step):
            return Place(self.path_to(step), field.annotation)
        is_container = get_origin(owner) in (list, dict)
        return Place(self.path_to(step), get_args(owner)[-1] if is_container else None)


def _members(annotation: Any) -> list[Any]:
    """The types that a value may have, but for null."""
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in _members(each)]
    return [] if annotation in (None, NoneType) else [annotation]
