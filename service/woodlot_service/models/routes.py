"""`/models`: import, list, inspect, rename, download and delete models."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.explain.drawing import DEFAULT_DEPTH, draw
from woodlot.model.onnx import to_onnx
from woodlot.model.trained import TrainedModel
from woodlot_service.backend import Backend
from woodlot_service.http.bodies import IncomingBody, receive_fields
from woodlot_service.http.fields import TextFields, from_text, parse_json, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import (
    error_responses,
    form_body,
    json_body,
    reply_headers,
    request_body,
)
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.query import QueryFields
from woodlot_service.http.replies import Reply, Stream, json_reply, preferred_type
from woodlot_service.http.state import CurrentService
from woodlot_service.keys import may_read
from woodlot_service.models import store
from woodlot_service.models.cache import CurrentModelCache
from woodlot_service.models.importing import import_file
from woodlot_service.models.schemas import (
    ImportBody,
    ModelChanges,
    ModelDetail,
    ModelInputs,
    ModelPage,
    ModelSummary,
    Tree,
)
from woodlot_service.storage.blobs import stream_blob
from woodlot_service.storage.tables import ModelRecord

router = APIRouter(tags=["models"])

TreeFormat = Literal["json", "text", "svg"]

_TREE_FORMATS: dict[str, TreeFormat] = {
    "application/json": "json",
    "text/plain": "text",
    "image/svg+xml": "svg",
}
_ARCHIVE_TYPE = "application/octet-stream"
_ONNX_BYTES_PER_BYTE = 12
"""The memory that an ONNX export takes, per byte of the model's archive."""
_MODEL_FILE = {
    "type": "string",
    "format": "binary",
    "description": "A model archive, LightGBM's text format, or XGBoost's JSON or UBJSON.",
}


@router.post(
    "/models",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(413, 429),
    openapi_extra=request_body(
        form_body(ImportBody, {}, _MODEL_FILE) | {_ARCHIVE_TYPE: {"schema": _MODEL_FILE}}
    ),
)
async def import_model(
    service: CurrentService,
    request: Request,
    response: Response,
    query: Annotated[TextFields, Depends(QueryFields(ImportBody))],
    idempotency_key: IdempotencyKey = None,
) -> ModelDetail:
    """Import an archive, or a file from LightGBM's or XGBoost's `save_model`, under a new id.

    The fields other than `name` and `notes` give what those libraries' files lack.
    """
    async with IncomingBody(request, service, "max_model_mb") as body:
        fields = from_text(ImportBody, map(_with_typed_classes, [*query, *body.fields]))
        options = validate(ImportBody, fields)
        key = await IdempotentRequest.of(idempotency_key, "import", fields, body)
        create = partial(import_file, service, body, options, key)
        record = await run_once(service.database, key, ModelRecord, create)
    response.headers["Location"] = f"/models/{record.id}"
    return ModelDetail.in_full(record)


@router.get("/models")
def list_models(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> ModelPage:
    records, next_cursor = newest_first(service.database, ModelRecord, limit=limit, cursor=cursor)
    return ModelPage(items=list(map(ModelSummary.of, records)), next_cursor=next_cursor)


@router.get("/models/{id}", responses=error_responses(404, 409))
def get_model(service: CurrentService, request: Request, id: str) -> ModelDetail | ModelInputs:
    """Get a model. A key with the scope `predict` sees only its `id` and its input types."""
    record = store.get_model(service.database, id)
    if not may_read(request.auth):
        return ModelInputs.without_categories(record)
    return ModelDetail.in_full(record)


@router.patch(
    "/models/{id}",
    responses=error_responses(404, 409, 413),
    openapi_extra=request_body(json_body(ModelChanges, {"Rename": {"name": "Churn, spring"}})),
)
async def update_model(service: CurrentService, request: Request, id: str) -> ModelDetail:
    """Change a model's `name` or `notes`. Nothing that affects a prediction can be changed."""
    changes = await receive_fields(request, service, ModelChanges)
    fields = changes.model_dump(exclude_unset=True)
    record = await run_in_threadpool(store.update_model, service.database, id, fields)
    return ModelDetail.in_full(record)


@router.get(
    "/models/{id}/trees/{n}",
    response_model=Tree,
    responses={200: {"content": {"text/plain": {}, "image/svg+xml": {}}}}
    | error_responses(404, 409),
)
async def get_tree(
    model_cache: CurrentModelCache,
    request: Request,
    id: str,
    n: int,
    format: Annotated[TreeFormat | None, Query(description="Overrides `Accept`.")] = None,
    depth: Annotated[int | None, Query(ge=1, description="By default all, or 4 as SVG.")] = None,
) -> Response:
    """One tree, counted from 0, as JSON, text rules or SVG."""
    model_id, model = await model_cache.get(id)
    chosen = format or _TREE_FORMATS[preferred_type(request, _TREE_FORMATS)]
    return await run_in_threadpool(_tree_response, model_id, model, n, chosen, depth)


@router.get(
    "/models/{id}/download",
    response_class=StreamingResponse,
    responses={200: {"content": {_ARCHIVE_TYPE: {}}}} | error_responses(404, 409),
)
async def download_model(
    service: CurrentService, id: str, format: Literal["woodlot", "onnx"] = "woodlot"
) -> Response:
    """Download the archive that `woodlot.load` reads, or an ONNX file.

    Both predict what the service does. A model that ONNX cannot represent gets 422
    `not_exportable`.
    """
    record = await run_in_threadpool(store.get_model, service.database, id)
    headers = {"Content-Disposition": f'attachment; filename="{record.id}.{format}"'}
    if format == "onnx":
        size = Size.of_bytes(record.summary["size_bytes"])
        return (await service.make_reply(size, _as_onnx, record, headers)).response()
    headers["Content-Length"] = str(record.summary["size_bytes"])
    chunks = stream_blob(service.database, record.archive_id, "model")
    return Stream(chunks, media_type=_ARCHIVE_TYPE, headers=headers)


@router.delete("/models/{id}", status_code=204, responses=error_responses(404, 409))
async def delete_model(service: CurrentService, model_cache: CurrentModelCache, id: str) -> None:
    """Delete a model and its report."""
    await run_in_threadpool(store.delete_model, service.database, id)
    model_cache.forget(id)


def _with_typed_classes(field: tuple[str, str]) -> tuple[str, str]:
    """The labels in `classes=0,1` are numbers, as they would be in a table."""
    name, text = field
    if name == "classes" and text.strip() and not text.lstrip().startswith("["):
        with suppress(InputError):
            parse_json(f"[{text}]".encode())
            return name, f"[{text}]"
    return field


def _tree_response(
    model_id: str, model: TrainedModel, number: int, format: TreeFormat, depth: int | None
) -> Response:
    tree = model.tree(number, depth=depth or (DEFAULT_DEPTH if format == "svg" else None))
    if format == "svg":
        reply = Response(draw(tree), media_type="image/svg+xml")
    elif format == "text":
        reply = Response(tree.as_rules(), media_type="text/plain")
    else:
        reply = json_reply({"model_id": model_id} | tree.as_json()).response()
    reply.headers["Vary"] = "Accept"
    return reply


def _as_onnx(backend: Backend, record: ModelRecord, headers: dict[str, str]) -> Reply:
    backend.allow_memory(_ONNX_BYTES_PER_BYTE * record.summary["size_bytes"])
    return Reply(to_onnx(store.load_model(backend, record.id)), _ARCHIVE_TYPE, headers)
