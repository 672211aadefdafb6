"""/models"""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from woodlot.model.onnx import to_onnx
from woodlot_service.backend import Backend
from woodlot_service.http.bodies import IncomingBody, query_items
from woodlot_service.http.fields import from_text, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import error_responses, form_body, reply_headers, request_body
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.replies import Reply, Stream, preferred_type
from woodlot_service.http.state import CurrentService
from woodlot_service.keys import may_read
from woodlot_service.models import importing, store, trees
from woodlot_service.models.schemas import (
    ImportOptions,
    ModelDetail,
    ModelInputs,
    ModelPage,
    ModelSummary,
    Tree,
)
from woodlot_service.storage.blobs import read_chunks
from woodlot_service.storage.tables import ModelRecord

router = APIRouter(tags=["models"])

_ARCHIVE_TYPE = "application/octet-stream"
_ONNX_BYTES_PER_BYTE = 12
_ARCHIVE = {"type": "string", "format": "binary", "description": "A model archive."}


@router.post(
    "/models",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(413, 429),
    openapi_extra=request_body(
        form_body(ImportOptions, {}, _ARCHIVE) | {_ARCHIVE_TYPE: {"schema": _ARCHIVE}},
        query=ImportOptions,
    ),
)
async def import_model(
    service: CurrentService,
    request: Request,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> ModelDetail:
    """Import an archive from `/models/{id}/download` or `woodlot.save`, under a new id."""
    async with IncomingBody(request, service, "max_model_mb") as body:
        fields = from_text(ImportOptions, [*query_items(request), *body.fields])
        name = validate(ImportOptions, fields).name
        key = await IdempotentRequest.of(idempotency_key, "import", fields, body)
        create = partial(importing.import_model, service, body, name, key)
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
    """One model. A key with the scope `predict` gets only its `id`, and its inputs' types."""
    record = store.get_model(service.database, id)
    if not may_read(request.auth):
        return ModelInputs.without_categories(record)
    return ModelDetail.in_full(record)


@router.get(
    "/models/{id}/trees/{n}",
    response_model=Tree,
    responses={200: {"content": {"text/plain": {}, "image/svg+xml": {}}}}
    | error_responses(404, 409),
)
async def get_tree(
    service: CurrentService,
    request: Request,
    id: str,
    n: int,
    format: Annotated[trees.Format | None, Query(description="In place of `Accept`.")] = None,
    depth: Annotated[int | None, Query(ge=1, description="By default all, or 4 as SVG.")] = None,
) -> Response:
    """One tree, counted from 0, as JSON, text rules or SVG."""
    model_id, model = await service.models.get(id)
    chosen = format or trees.FORMATS[preferred_type(request, trees.FORMATS)]
    return await run_in_threadpool(trees.tree_reply, model_id, model, n, chosen, depth)


@router.get(
    "/models/{id}/download",
    response_class=StreamingResponse,
    responses={200: {"content": {_ARCHIVE_TYPE: {}}}} | error_responses(404, 409),
)
async def download_model(
    service: CurrentService, id: str, format: Literal["woodlot", "onnx"] = "woodlot"
) -> Response:
    """The archive that `woodlot.load` reads, or an ONNX file. Both predict what the service does.

    A model that ONNX cannot hold gets 422 `not_exportable`.
    """
    record = await run_in_threadpool(store.get_model, service.database, id)
    headers = {"Content-Disposition": f'attachment; filename="{record.id}.{format}"'}
    if format == "onnx":
        size = Size.of_bytes(record.summary["size_bytes"])
        return (await service.make_reply(size, _as_onnx, record, headers)).response()
    headers["Content-Length"] = str(record.summary["size_bytes"])
    chunks = read_chunks(service.database, record.archive_id, "model")
    return Stream(chunks, media_type=_ARCHIVE_TYPE, headers=headers)


def _as_onnx(backend: Backend, record: ModelRecord, headers: dict[str, str]) -> Reply:
    backend.allow_memory(_ONNX_BYTES_PER_BYTE * record.summary["size_bytes"])
    return Reply(to_onnx(store.load_model(backend, record.id)), _ARCHIVE_TYPE, headers)


@router.delete("/models/{id}", status_code=204, responses=error_responses(404, 409))
async def delete_model(service: CurrentService, id: str) -> None:
    """Delete a model and its report."""
    await run_in_threadpool(store.delete_model, service.database, id)
    service.models.forget(id)
