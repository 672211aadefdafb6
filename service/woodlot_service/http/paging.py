"""Cursor pagination. Adding or deleting items does not shift the later pages."""

from typing import Annotated, Any, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Select, SQLColumnExpression, Text, cast, func, select

from woodlot.base.errors import InputError
from woodlot_service.storage.database import Database, ResourceT

Item = TypeVar("Item")

Limit = Annotated[int, Query(ge=1, le=1000, description="The maximum number of items.")]
RowsPerPage = Annotated[
    int | None, Query(ge=1, le=1_000_000, description="The maximum number of rows.")
]
Cursor = Annotated[str | None, Query(description="The `next_cursor` of the previous page.")]

DEFAULT_LIMIT = 100
DEFAULT_ROW_LIMIT = 1000


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(description="Null on the last page.")


def newest_first(
    database: Database,
    table: type[ResourceT],
    *conditions: ColumnElement[bool],
    limit: int,
    cursor: str | None,
) -> tuple[list[ResourceT], str | None]:
    """One page of a table's records, and the cursor of the next page if there is one."""
    with database.read() as session:
        records = list(session.scalars(_page(table, limit + 1, cursor).where(*conditions)))
    return records[:limit], str(records[limit - 1].serial) if len(records) > limit else None


def page_bytes(
    database: Database,
    table: type[ResourceT],
    column: SQLColumnExpression[Any],
    limit: int,
    cursor: str | None,
) -> int:
    """The total length of one JSON column over a page, computed without fetching it."""
    lengths = _page(table, limit, cursor).with_only_columns(func.length(cast(column, Text)))
    with database.read() as session:
        return sum(session.scalars(lengths))


def _page(table: type[ResourceT], limit: int, cursor: str | None) -> Select[ResourceT]:
    query = select(table).order_by(table.serial.desc()).limit(limit)
    return query.where(table.serial < _position(cursor)) if cursor else query


def row_span(total: int, *, limit: int | None, cursor: str | None) -> tuple[range, str | None]:
    """The row positions in one page of a dataset, and the cursor of the next page."""
    start = min(_position(cursor), total) if cursor else 0
    stop = min(start + (limit or DEFAULT_ROW_LIMIT), total)
    return range(start, stop), str(stop) if stop < total else None


def _position(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise InputError("invalid_field", "cursor: pass the next_cursor of the previous page")
    return int(cursor)
