"""The request and response models of a monitor itself."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.warnings import WarningItem
from woodlot_service.http.fields import Name
from woodlot_service.http.paging import Page
from woodlot_service.storage.tables import MonitorRecord


class MonitorBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model_id: str = Field(description="A model's id, or an alias, which the monitor then follows.")
    key: str | None = Field(
        None,
        max_length=1000,
        pattern=r"^[^\x00]*$",
        description="The column that identifies a row. Outcomes need one, and drift does not.",
    )
    keep_days: float = Field(
        400,
        gt=0,
        le=36_500,
        strict=True,
        description="Predictions and outcomes are deleted this many days after they arrive.",
    )
    name: Name = None


class Monitor(BaseModel):
    id: str
    name: str | None
    model_id: str = Field(description="The model's id or the alias, as it was given.")
    key: str | None
    keep_days: float
    created_at: datetime
    lost: int = Field(description="Predictions that were served but could not be logged.")
    last_lost_at: datetime | None
    warnings: list[WarningItem]

    @classmethod
    def of(cls, record: MonitorRecord) -> Self:
        copied = {name: getattr(record, name) for name in cls.model_fields if name != "lost"}
        return cls(lost=record.lost_rows, **copied)


class MonitorPage(Page[Monitor]):
    """Newest first."""
