"""`/datasets`: upload, list, read, download and delete tables."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.datasets import store, uploads
from woodlot_service.datasets.download import MEDIA_TYPES, Format, download_reply, rows_reply
from woodlot_service.datasets.schemas import Dataset, DatasetOptions, DatasetPage, RowPage
from woodlot_service.http.bodies import IncomingBody
from woodlot_service.http.fields import TextFields, from_text, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import (
    EXAMPLE_CSV,
    error_responses,
    file_body,
    form_body,
    reply_headers,
    request_body,
)
from woodlot_service.http.paging import (
    DEFAULT_LIMIT,
    Cursor,
    Limit,
    RowsPerPage,
    newest_first,
    page_bytes,
    row_span,
)
from woodlot_service.http.query import QueryFields
from woodlot_service.http.replies import Reply, json_reply
from woodlot_service.http.state import CurrentService
from woodlot_service.storage.tables import DatasetRecord

router = APIRouter(tags=["datasets"])


@router.post(
    "/datasets",
    status_code=201,
    responses={201: reply_headers("Location")} | error_responses(413, 429),
    openapi_extra=request_body(form_body(DatasetOptions, {}) | file_body(EXAMPLE_CSV)),
)
async def upload_dataset(
    service: CurrentService,
    request: Request,
    response: Response,
    query: Annotated[TextFields, Depends(QueryFields(DatasetOptions))],
    idempotency_key: IdempotencyKey = None,
) -> Dataset:
    """Store a table, sent as the body or as the form field `file`, and infer its column types."""
    async with IncomingBody(request, service) as body:
        fields = from_text(DatasetOptions, [*query, *body.fields])
        options = validate(DatasetOptions, fields)
        key = await IdempotentRequest.of(idempotency_key, "upload", fields, body)
        create = partial(uploads.create_dataset, service, body, options, key)
        record = await run_once(service.database, key, DatasetRecord, create)
    response.headers["Location"] = f"/datasets/{record.id}"
    return await run_in_threadpool(Dataset.model_validate, record)


@router.get("/datasets", response_model=DatasetPage)
async def list_datasets(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Response:
    # Each column has a profile, so a page of wide tables can be large.
    n_bytes = await run_in_threadpool(
        page_bytes, service.database, DatasetRecord, DatasetRecord.columns, limit, cursor
    )
    size = Size.of_bytes(n_bytes)
    return (await service.make_reply(size, _page_reply, limit, cursor)).response()


def dataset_page(backend: Backend, limit: int, cursor: str | None = None) -> DatasetPage:
    records, next_cursor = newest_first(backend.database, DatasetRecord, limit=limit, cursor=cursor)
    return DatasetPage(items=list(map(Dataset.model_validate, records)), next_cursor=next_cursor)


def _page_reply(backend: Backend, limit: int, cursor: str | None) -> Reply:
    return json_reply(dataset_page(backend, limit, cursor))


@router.get("/datasets/{id}", responses=error_responses(404))
def get_dataset(service: CurrentService, id: str) -> Dataset:
    return Dataset.model_validate(store.get_dataset(service, id))


@router.get("/datasets/{id}/rows", response_model=RowPage, responses=error_responses(404, 429))
async def get_dataset_rows(
    service: CurrentService, id: str, limit: RowsPerPage = None, cursor: Cursor = None
) -> Response:
    """The typed rows, in the file's order."""
    dataset = await run_in_threadpool(store.get_dataset, service, id)
    return await rows_reply(service, dataset, *row_span(dataset.rows, limit=limit, cursor=cursor))


@router.get(
    "/datasets/{id}/download",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}}
    | error_responses(404, 429),
)
async def download_dataset(service: CurrentService, id: str, format: Format = "csv") -> Response:
    """Download the typed table.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe. In CSV and
    xlsx, the kept columns of a batch prediction are spelled as in the uploaded file.
    """
    dataset = await run_in_threadpool(store.get_dataset, service, id)
    return await download_reply(service, dataset, format)


@router.delete("/datasets/{id}", status_code=204, responses=error_responses(404, 409))
def delete_dataset(service: CurrentService, id: str) -> None:
    """Delete a dataset that no unfinished job uses. Models trained on it are kept."""
    store.delete_dataset(service, id)
