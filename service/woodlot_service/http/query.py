"""Rejects query parameters that a route does not declare, which FastAPI would ignore.

Routes declare parameters with FastAPI's `Query`. The exception is an upload's options, which may
also come in the form: those routes declare a `QueryFields` dependency.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_origin

from fastapi import FastAPI, Request
from fastapi.dependencies.models import Dependant
from fastapi.routing import RouteContext, iter_route_contexts
from pydantic import BaseModel

from woodlot.base.errors import InputError
from woodlot_service.http.fields import TextFields, repeated_field, suggest, union_members

ApiRoutes = dict[str, dict[str, dict[str, Any]]]
"""For each path template and HTTP method, the type of each query parameter by name."""


@dataclass(frozen=True)
class QueryFields:
    """A dependency that accepts a model's fields in the query, and gives them as unparsed text.

    The route merges them with the body's fields and validates the whole. FastAPI's query models
    cannot do this, because they validate and fill in defaults before the body has been read.
    """

    model: type[BaseModel]

    async def __call__(self, request: Request) -> TextFields:
        return query_items(request)


def header(request: Request, name: bytes) -> str:
    """The first header of a lowercase name, or "". It is several times as fast as `.headers`."""
    for sent, value in request.scope["headers"]:
        if sent == name:
            return str(value, "latin-1")
    return ""


def query_items(request: Request) -> TextFields:
    return request.query_params.multi_items() if request.scope["query_string"] else []


async def check_query(request: Request) -> None:
    """An app-wide dependency that rejects unknown parameters, and repeats of a single value."""
    if not request.scope["query_string"]:
        return
    api_routes: ApiRoutes = request.app.state.api_routes
    methods = api_routes.get(request.scope["route"].path)
    if methods is None:  # A web page. Links to pages may carry tracking parameters.
        return
    declared = methods.get(request.method, {})
    for name in request.query_params:
        if name not in declared:
            message = f"unknown query parameter {name!r}{suggest(name, list(declared))}"
            raise InputError("unknown_parameter", message)
        if len(set(request.query_params.getlist(name))) > 1 and not _is_list(declared[name]):
            raise repeated_field(name)


def collect_api_routes(app: FastAPI) -> ApiRoutes:
    api_routes: ApiRoutes = {}
    for path, method, route in api_operations(app):
        declared = {
            parameter.alias: parameter.field_info.annotation
            for dependant in _with_dependencies(route.dependant)
            for parameter in dependant.query_params
        }
        for model in query_models(route):
            declared |= {f.alias or name: f.annotation for name, f in model.model_fields.items()}
        api_routes.setdefault(path, {})[method] = declared
    return api_routes


def api_operations(app: FastAPI) -> Iterator[tuple[str, str, RouteContext]]:
    """The path template, method and route of each API operation. Web pages are left out."""
    for route in iter_route_contexts(app.routes):
        if route.include_in_schema and route.path:
            yield from ((route.path, method, route) for method in route.methods or ())


def query_models(route: RouteContext) -> list[type[BaseModel]]:
    """The models that a route declares with `QueryFields`."""
    calls = (dependant.call for dependant in _with_dependencies(route.dependant))
    return [call.model for call in calls if isinstance(call, QueryFields)]


def _with_dependencies(dependant: Dependant) -> Iterator[Dependant]:
    yield dependant
    for dependency in dependant.dependencies:
        yield from _with_dependencies(dependency)


def _is_list(annotation: Any) -> bool:
    return any(get_origin(member) is list for member in union_members(annotation))
