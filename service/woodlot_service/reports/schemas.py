"""A report and its scores as users see them."""

from pydantic import BaseModel, Field

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.evaluation import Report
from woodlot.schema import Label
from woodlot_service.http.paging import Page


class Metrics(Report):
    id: str
    warnings: list[WarningItem]


class HeldOutRow(BaseModel):
    row: int = Field(description="The row's position in its dataset, from 0.")
    repeat: int
    fold: int
    weight: float
    actual: Label
    predicted: Label
    group: int | None = Field(None, description="Where there are groups: the row's, by number.")
    score: float | None = Field(None, description="Binary: the positive class's probability.")
    probabilities: list[float] | None = Field(
        None, description="Multiclass: in the order of the confusion matrix's labels."
    )


class HeldOutRowPage(Page[HeldOutRow]):
    """A row comes once for each time that it was held out."""
