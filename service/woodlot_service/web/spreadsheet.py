"""A stored table as the file that a spreadsheet opens with a double click."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote

import pyarrow as pa
from fastapi import Response
from fastapi.responses import StreamingResponse

from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.download import cell_rows, download_parts, download_reply
from woodlot_service.http.replies import csv_chunks

# Without it, Excel reads the file in the system's own encoding.
_BYTE_ORDER_MARK = "\ufeff"
_EXTENSIONS = re.compile(r"(?i)\.(csv|tsv|txt|xls[xmb]?|ods|parquet|arrow|jsonl?|gz|zip)\b")


def spreadsheet_reply(
    backend: Backend, dataset_id: str, format: Literal["csv", "xlsx"], *, semicolons: bool
) -> Response:
    """`semicolons` is for the countries that write a decimal comma."""
    dataset = store.get_dataset(backend, dataset_id)
    if format == "xlsx":
        reply = download_reply(backend, dataset.id, format)
    else:
        names = [column["name"] for column in dataset.columns]
        parts = download_parts(backend, dataset.id)
        rows = (row for part in parts for row in _spelled(part, semicolons=semicolons))
        chunks = csv_chunks(itertools.chain([names], rows), ";" if semicolons else ",")
        reply = StreamingResponse(
            itertools.chain([_BYTE_ORDER_MARK], chunks), media_type="text/csv"
        )
    filename = quote(f"{_EXTENSIONS.sub('', dataset.name or 'table')}.{format}", safe="")
    reply.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{filename}"
    return reply


def _spelled(part: pa.Table, *, semicolons: bool) -> Iterator[Iterator[Any]]:
    """Typed values as a spreadsheet reads them. The user's own cells are text, and stay."""

    def spell(cell: Any, kind: pa.DataType) -> Any:
        if cell and pa.types.is_timestamp(kind):
            return cell.replace("T", " ")
        return str(cell).replace(".", ",") if semicolons and isinstance(cell, float) else cell

    kinds = part.schema.types
    return (map(spell, row, kinds) for row in cell_rows(iter([part])))
