"""/datasets"""

from fastapi import APIRouter, Request, Response

from woodlot.schema import json_rows
from woodlot_service.database.tables import DatasetRecord
from woodlot_service.datasets import store, uploads
from woodlot_service.datasets.download import MEDIA_TYPES, Format, download_reply
from woodlot_service.datasets.schemas import Dataset, DatasetOptions, DatasetPage, RowPage
from woodlot_service.http import examples
from woodlot_service.http.bodies import IncomingBody, query_items
from woodlot_service.http.description import (
    file_body,
    form_body,
    problems,
    reply_headers,
    request_forms,
)
from woodlot_service.http.fields import from_text, validate
from woodlot_service.http.paging import (
    DEFAULT_LIMIT,
    Cursor,
    Limit,
    RowsPerPage,
    newest_first,
    row_span,
)
from woodlot_service.http.replies import json_reply
from woodlot_service.http.state import CurrentService

router = APIRouter(tags=["datasets"])


@router.post(
    "/datasets",
    status_code=201,
    responses={201: reply_headers("Location")} | problems(413),
    openapi_extra=request_forms(
        form_body(DatasetOptions, {}) | file_body(examples.CSV), query=DatasetOptions
    ),
)
async def upload_dataset(service: CurrentService, request: Request, response: Response) -> Dataset:
    """Store a table, sent as the body or as the form field `file`, and type its columns."""
    async with IncomingBody(request, service.settings) as body:
        fields = from_text(DatasetOptions, [*query_items(request), *body.fields])
        options = validate(DatasetOptions, fields)
        record = await service.run_heavy(
            lambda: uploads.create_dataset(service, body, options, options.name)
        )
    response.headers["Location"] = f"/datasets/{record.id}"
    return Dataset.model_validate(record)


@router.get("/datasets")
def list_datasets(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> DatasetPage:
    records, next_cursor = newest_first(service.database, DatasetRecord, limit=limit, cursor=cursor)
    return DatasetPage(items=list(map(Dataset.model_validate, records)), next_cursor=next_cursor)


@router.get("/datasets/{id}", responses=problems(404))
def get_dataset(service: CurrentService, id: str) -> Dataset:
    return Dataset.model_validate(store.get_dataset(service, id))


@router.get("/datasets/{id}/rows", response_model=RowPage, responses=problems(404))
def get_dataset_rows(
    service: CurrentService, id: str, limit: RowsPerPage = None, cursor: Cursor = None
) -> Response:
    """The typed rows, in the file's order."""
    rows, next_cursor = row_span(store.get_dataset(service, id).rows, limit=limit, cursor=cursor)
    with store.stored_table(service, id) as table:
        items = json_rows(table.rows(rows))
    return json_reply({"items": items, "next_cursor": next_cursor})


@router.get(
    "/datasets/{id}/download",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}} | problems(404),
)
def download_dataset(service: CurrentService, id: str, format: Format = "csv") -> Response:
    """The typed table. In CSV, text that a spreadsheet would run gets a leading apostrophe.

    As CSV or xlsx, a scored table has the uploaded file's own cells.
    """
    return download_reply(service, id, format)


@router.delete("/datasets/{id}", status_code=204, responses=problems(404, 409))
def delete_dataset(service: CurrentService, id: str) -> None:
    """Delete a dataset that no unfinished job uses. Models trained on it stay."""
    service.reserve.lend_to(lambda: store.delete_dataset(service, id))
