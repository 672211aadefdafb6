"""The OpenAPI description of what the framework cannot see.

Routes that take a table read their own bodies, since one route may take JSON, a form or a file.
The description also settles which query parameters a route accepts.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from woodlot_service.http.query import api_operations, query_models

PROBLEM_JSON = "application/problem+json"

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


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Names the kind of error. Programs can rely on it.")
    detail: str = Field(description="The cause and the fix, for people.")
    causes: Sequence[str] | None = Field(
        None, description="For `incompatible_model`: each cause that `detail` names, for people."
    )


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


def _reference(model: type[BaseModel]) -> dict[str, str]:
    _referenced_models[model] = None
    return {"$ref": _REFERENCE.format(model=model.__name__)}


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
