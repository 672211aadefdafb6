"""The OpenAPI description of what the framework cannot see.

Routes that take a table read their own bodies, since one route may take JSON, a form or a file.
The description also settles which query parameters a route accepts.
"""

import json
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, Request
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from woodlot.base.errors import InputError
from woodlot_service.http.fields import repeated_field, suggest
from woodlot_service.http.problems import PROBLEM_JSON, Problem

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary", "description": "A table file, plain or gzipped."}
_PROBLEMS: dict[int | str, str] = {
    404: "There is no such id.",
    409: "The resource's state does not allow this.",
    413: "The body is past a limit.",
    422: "A field, a parameter or the table cannot be used.",
    429: "The queue is full, or the service is busy. `Retry-After` says when to try again.",
    503: "The service cannot answer yet.",
    "default": "Any other error.",
}
_HEADERS = {
    "Location": ("string", "The path of what was made."),
    "Retry-After": ("integer", "The seconds to wait before sending the request again."),
    "Woodlot-Model": ("string", "The model's id, unless the body has `model_id`."),
    "Woodlot-Warnings": ("string", "Any warnings' codes, unless the body has `warnings`."),
}
PREDICTION_HEADERS = ("Woodlot-Model", "Woodlot-Warnings")
_referenced_models: dict[type[BaseModel], None] = {Problem: None}


def error_responses(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    content = {PROBLEM_JSON: {"schema": _reference(Problem)}}
    return {
        status: {"description": _PROBLEMS[status], "content": content}
        | (reply_headers("Retry-After") if status == 429 else {})
        for status in statuses
    }


def reply_headers(*names: str) -> dict[str, Any]:
    """The part of a reply's description that declares these headers."""
    headers = {
        name: {"description": about, "schema": {"type": kind}}
        for name, (kind, about) in _HEADERS.items()
        if name in names
    }
    return {"headers": headers} if headers else {}


def protocol_errors(shape: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    """For the routes of another protocol."""
    return {"default": {"description": "Any error.", "model": shape}}


def csv_alternative(*headers: str) -> dict[int | str, dict[str, Any]]:
    return {
        200: {"content": {"text/csv": {"schema": {"type": "string"}}}} | reply_headers(*headers)
    }


def json_body(model: type[BaseModel], examples: dict[str, Any]) -> dict[str, Any]:
    named = {name: {"value": value} for name, value in examples.items()}
    return {"application/json": {"schema": _reference(model), "examples": named}}


def form_body(
    model: type[BaseModel], example: dict[str, str], file: dict[str, str] = _FILE
) -> dict[str, Any]:
    """A multipart form of a `file` and the model's fields."""
    _reference(model)
    schema = model.model_json_schema(ref_template=_REFERENCE)
    # Without a blank example, the documentation page fills every optional field with "string".
    fields = {
        name: part | {"example": example.get(name, "")}
        for name, part in schema["properties"].items()
    }
    form = {
        "type": "object",
        "properties": {"file": file} | fields,
        "required": ["file", *schema.get("required", [])],
    }
    return {"multipart/form-data": {"schema": form}}


def file_body(example: str) -> dict[str, Any]:
    return {
        "text/csv": {"schema": {"type": "string"}, "example": example},
        "application/octet-stream": {"schema": _FILE},
    }


def request_body(
    content: dict[str, Any], query: type[BaseModel] | None = None, *, required: bool = True
) -> dict[str, Any]:
    """A route's `openapi_extra`: its bodies, and a model whose fields it takes in the query."""
    extra: dict[str, Any] = {"requestBody": {"required": required, "content": content}}
    if query is not None:
        _reference(query)
        extra["parameters"] = [
            {"name": name, "in": "query", "schema": part, "description": part.get("description")}
            for name, part in query.model_json_schema(ref_template=_REFERENCE)["properties"].items()
        ]
        _drop_defaults(each["schema"] for each in extra["parameters"])
    return extra


def complete_description(app: FastAPI) -> None:
    """Add the referenced models to the description, which the framework then keeps."""
    _, definitions = models_json_schema(
        [(model, "validation") for model in _referenced_models], ref_template=_REFERENCE
    )
    components = app.openapi()["components"]
    schemas = components["schemas"] = definitions["$defs"] | components["schemas"]
    _describe_object_defaults(app.openapi())
    _drop_defaults(schemas["Candidate"]["properties"].values())
    # The fields of a form or a query are written out in place, so its model needs no public name.
    text = json.dumps(app.openapi())
    components["schemas"] = {
        name: schemas[name]
        for name in sorted(schemas)
        if f'"{_REFERENCE.format(model=name)}"' in text
    }


def _drop_defaults(fields: Iterable[dict[str, Any]]) -> None:
    """For fields whose value may come from elsewhere in the request.

    A generated client sends every default that it knows, which would contradict that value.
    """
    for field in fields:
        field.pop("default", None)


def _describe_object_defaults(part: Any) -> None:
    """Client generators leave out a route if a field's default is an object. Words say it too."""
    if isinstance(part, list):
        for item in part:
            _describe_object_defaults(item)
    elif isinstance(part, dict):
        for field in part.get("properties", {}).values():
            if isinstance(field.get("default"), dict) and (default := field.pop("default")):
                about = f"{field.get('description', '')} By default `{json.dumps(default)}`."
                field["description"] = about.strip()
        _describe_object_defaults(list(part.values()))


async def refuse_unknown_parameters(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    operation = request.app.openapi()["paths"].get(request.scope["route"].path)
    if operation is None:  # A page, whose address may carry whatever a link added to it.
        return
    parameters = operation.get(request.method.lower(), {}).get("parameters", [])
    known = {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}
    for name in request.query_params:
        if name not in known:
            message = f"unknown query parameter {name!r}{suggest(name, list(known))}"
            raise InputError("unknown_parameter", message)
        if len(set(request.query_params.getlist(name))) > 1 and not _is_list(known[name]):
            raise repeated_field(name)


def _is_list(schema: dict[str, Any]) -> bool:
    return any(part.get("type") == "array" for part in schema.get("anyOf", [schema]))


def _reference(model: type[BaseModel]) -> dict[str, str]:
    _referenced_models[model] = None
    return {"$ref": _REFERENCE.format(model=model.__name__)}


# MERGED from woodlot_service.http.examples:
# One small table behind all the documentation's examples, so that they work together.

EXAMPLE_ROWS = [
    {
        "months": months,
        "plan": "monthly" if months % 3 else "yearly",
        "left": "yes" if months % 3 and months < 12 else "no",
    }
    for months in range(1, 25)
]
EXAMPLE_CSV = "months,plan,left\n" + "".join(
    "{months},{plan},{left}\n".format(**row) for row in EXAMPLE_ROWS
)

EXAMPLE_DATASET_ID = "ID-FROM-POST-DATASETS"
EXAMPLE_MODEL_ID = "ID-FROM-POST-TRAIN"
