"""`/models`: import, list, inspect, rename, download and delete models."""

from functools import partial
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.explain.drawing import DEFAULT_DEPTH, draw
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.model.trained import TrainedModel
from woodlot.predictor import require
from woodlot_service.backend import Backend, limits_of
from woodlot_service.http.bodies import Body, IncomingBody, parse_fields
from woodlot_service.http.fields import TextFields, from_text, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, record_key, run_once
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
from woodlot_service.http.state import CurrentService, Service
from woodlot_service.keys import may_read
from woodlot_service.models import store
from woodlot_service.models.cache import CurrentModelCache
from woodlot_service.models.schemas import (
    ImportOptions,
    ModelChanges,
    ModelDetail,
    ModelInputs,
    ModelPage,
    ModelSummary,
    Tree,
)
from woodlot_service.models.store import LOADED_BYTES_PER_BYTE, describe_model
from woodlot_service.settings import Settings
from woodlot_service.storage.blobs import publishing_blobs, stream_blob
from woodlot_service.storage.tables import ModelRecord, new_id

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
_ARCHIVE = {"type": "string", "format": "binary", "description": "A model archive."}
_MAX_TREE_DEPTH = 10_000
"""Explanations and text rules need memory that grows with depth, which file size barely bounds."""


@router.post(
    "/models",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(413, 429),
    openapi_extra=request_body(
        form_body(ImportOptions, {}, _ARCHIVE) | {_ARCHIVE_TYPE: {"schema": _ARCHIVE}}
    ),
)
async def import_model(
    service: CurrentService,
    request: Request,
    response: Response,
    query: Annotated[TextFields, Depends(QueryFields(ImportOptions))],
    idempotency_key: IdempotencyKey = None,
) -> ModelDetail:
    """Import an archive from `/models/{id}/download` or `woodlot.save`, under a new id."""
    async with IncomingBody(request, service, "max_model_mb") as body:
        fields = from_text(ImportOptions, [*query, *body.fields])
        options = validate(ImportOptions, fields)
        key = await IdempotentRequest.of(idempotency_key, "import", fields, body)
        create = partial(_import_archive, service, body, options, key)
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
    async with IncomingBody(request, service, "max_json_mb") as body:
        changes = await service.run(Size.of_bytes(body.size), parse_fields, ModelChanges, body)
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


async def _import_archive(
    service: Service, body: Body, options: ImportOptions, key: IdempotentRequest | None
) -> ModelRecord:
    """Validate an uploaded archive, and store it as a new model."""

    def save(record: ModelRecord) -> ModelRecord:
        with body.open() as file, publishing_blobs(service.database, file) as (session, blob_ids):
            (record.archive_id,) = blob_ids
            session.add(record)
            return record_key(session, key, record)

    if body.size == 0:
        message = "send a model archive as the body, or in the form field 'file'"
        raise InputError("missing_data", message)
    record = await service.run(Size.of_bytes(body.size), _inspect_archive, body)
    record.id, record.name, record.warnings = new_id(), options.name or body.filename, []
    record.notes = options.notes
    return await run_in_threadpool(save, record)


def _inspect_archive(backend: Backend, body: Body) -> ModelRecord:
    """Load an untrusted archive and exercise it, so that a bad one fails now and not in use."""
    backend.allow_memory(LOADED_BYTES_PER_BYTE * body.size)
    with body.open() as file:
        model = archive.from_file(file, limits_of(backend.settings))
    _check_limits(backend.settings, model)
    with np.errstate(all="ignore"):
        _check_finite_outputs(model)
        return describe_model(model, body.size, dataset_id=None)


def _check_limits(settings: Settings, model: TrainedModel) -> None:
    limits = limits_of(settings)
    limits.check_classes(len(model.target.classes), model.target.name)
    limits.check_trees(model.n_trees)
    limits.check_columns(len(model.schema.columns), "the model")
    if (depth := model.depth) > _MAX_TREE_DEPTH:
        message = f"a tree is {depth:,} splits deep, and the limit is {_MAX_TREE_DEPTH:,}"
        raise InputError("tree_too_large", message)


def _check_finite_outputs(model: TrainedModel) -> None:
    """Loading checks that each stored number is finite, but their sums can still overflow."""
    kinds = model.importance_kinds()
    importances = [model.importances(), kinds["impurity"] or {}, kinds["gain"] or {}]
    for by_column in importances:
        require(np.isfinite([*by_column.values()]).all(), "its importances overflow")
    missing_row, _ = model.schema.encode_rows([model.schema.blank_row()])
    outputs, _ = model.predict_encoded(
        np.vstack([missing_row.values, np.zeros_like(missing_row.values)]), None, 1
    )
    require(np.isfinite(outputs).all(), "its predictions overflow")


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
