"""The parts of the OpenAPI document that FastAPI cannot derive from a route's signature.

These are the bodies of routes that read their own, the error responses, and response headers. All
the examples use one small table, so that they work together.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from woodlot_service.http.query import api_operations, query_models

PROBLEM_JSON = "application/problem+json"
PREDICTION_HEADERS = ("Woodlot-Model", "Woodlot-Warnings")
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

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary", "description": "A table file, plain or gzipped."}
_ERROR_DESCRIPTIONS: dict[int | str, str] = {
    404: "There is no such id.",
    409: "The resource's state does not allow this.",
    413: "The body exceeds a limit.",
    422: "A field, a parameter or the table cannot be used.",
    429: "The queue is full, or the service is busy. `Retry-After` says when to try again.",
    503: "The service cannot answer yet.",
    "default": "Any other error.",
}
_HEADERS = {
    "Location": ("string", "The path of the new resource."),
    "Retry-After": ("integer", "The seconds to wait before sending the request again."),
    "Woodlot-Model": ("string", "The model's id, unless the body has `model_id`."),
    "Woodlot-Warnings": ("string", "The warning codes, unless the body has `warnings`."),
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="A stable identifier for the kind of error.")
    detail: str = Field(description="A human-readable cause and fix.")
    causes: Sequence[str] | None = Field(
        None, description="For `incompatible_model`: the causes in `detail`, as a list."
    )


_referenced_models: dict[type[BaseModel], None] = {Problem: None}


def error_responses(*statuses: int | str) -> dict[int | str, dict[str, Any]]:
    """A route's `responses` entries for these error statuses."""
    content = {PROBLEM_JSON: {"schema": _reference(Problem)}}
    return {
        status: {"description": _ERROR_DESCRIPTIONS[status], "content": content}
        | (reply_headers("Retry-After") if status == 429 else {})
        for status in statuses
    }


def reply_headers(*names: str) -> dict[str, Any]:
    """The part of a `responses` entry that declares these headers."""
    headers = {
        name: {"description": description, "schema": {"type": json_type}}
        for name, (json_type, description) in _HEADERS.items()
        if name in names
    }
    return {"headers": headers} if headers else {}


def protocol_errors(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    """The `responses` entry for the routes of a protocol that has its own error format."""
    return {"default": {"description": "Any error.", "model": model}}


def csv_alternative(*headers: str) -> dict[int | str, dict[str, Any]]:
    """The `responses` entry for a route that can also answer with CSV."""
    return {
        200: {"content": {"text/csv": {"schema": {"type": "string"}}}} | reply_headers(*headers)
    }


def json_body(model: type[BaseModel], examples: dict[str, Any]) -> dict[str, Any]:
    """The `request_body` content for a JSON object, with examples by name."""
    named = {name: {"value": value} for name, value in examples.items()}
    return {"application/json": {"schema": _reference(model), "examples": named}}


def form_body(
    model: type[BaseModel], example: dict[str, str], file: dict[str, str] = _FILE
) -> dict[str, Any]:
    """The `request_body` content for a multipart form with a `file` and the model's fields."""
    _reference(model)
    schema = model.model_json_schema(ref_template=_REFERENCE)
    # Without a blank example, /docs fills every optional field with "string".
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
    """The `request_body` content for a table file sent as the whole body."""
    return {
        "text/csv": {"schema": {"type": "string"}, "example": example},
        "application/octet-stream": {"schema": _FILE},
    }


def request_body(content: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body. `content` is keyed by media type."""
    return {"requestBody": {"required": required, "content": content}}


def complete_openapi(app: FastAPI) -> None:
    """Add what FastAPI cannot derive to the document that it has generated and cached."""
    document = app.openapi()
    for path, method, route in api_operations(app):
        for model in query_models(route):
            operation = document["paths"][path][method.lower()]
            operation.setdefault("parameters", []).extend(_query_parameters(model))
    _, definitions = models_json_schema(
        [(model, "validation") for model in _referenced_models], ref_template=_REFERENCE
    )
    components = document["components"]
    schemas = components["schemas"] = definitions["$defs"] | components["schemas"]
    _describe_object_defaults(document)
    _drop_defaults(schemas["Candidate"]["properties"].values())
    # The fields of a form or a query are written inline, so their models are left unreferenced.
    text = json.dumps(document)
    components["schemas"] = {
        name: schemas[name]
        for name in sorted(schemas)
        if f'"{_REFERENCE.format(model=name)}"' in text
    }


def _query_parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    _reference(model)
    fields = model.model_json_schema(ref_template=_REFERENCE)["properties"]
    _drop_defaults(fields.values())
    return [
        {"name": name, "in": "query", "schema": schema}
        | ({"description": schema["description"]} if "description" in schema else {})
        for name, schema in fields.items()
    ]


def _drop_defaults(fields: Iterable[dict[str, Any]]) -> None:
    """Remove the defaults of fields whose value may come from elsewhere in the request.

    A generated client sends every default that it knows, which would override that value.
    """
    for field in fields:
        field.pop("default", None)


def _describe_object_defaults(part: Any) -> None:
    """Move object defaults into descriptions, because client generators skip routes with them."""
    if isinstance(part, list):
        for item in part:
            _describe_object_defaults(item)
    elif isinstance(part, dict):
        for field in part.get("properties", {}).values():
            if isinstance(field.get("default"), dict) and (default := field.pop("default")):
                description = f"{field.get('description', '')} By default `{json.dumps(default)}`."
                field["description"] = description.strip()
        _describe_object_defaults(list(part.values()))


def _reference(model: type[BaseModel]) -> dict[str, str]:
    """A `$ref` to the model. `complete_openapi` adds its schema to the document."""
    _referenced_models[model] = None
    return {"$ref": _REFERENCE.format(model=model.__name__)}
