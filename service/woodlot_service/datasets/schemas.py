"""The request and response models of `/datasets`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.warnings import WarningItem
from woodlot.schema import ColumnProfile, Reading, ReadOptions
from woodlot_service.http.fields import Name
from woodlot_service.http.paging import Page


class DatasetOptions(ReadOptions):
    name: Name = None


class Dataset(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str | None
    created_at: datetime
    rows: int
    columns: list[ColumnProfile]
    reading: Reading | None = Field(description="Null for a table that a job made.")
    warnings: list[WarningItem]


class DatasetPage(Page[Dataset]):
    """Newest first."""


class RowPage(Page[dict[str, Any]]):
    """`{column: value}` objects, in the table's order."""
