"""A model as its user sees it."""

from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, Field

from woodlot.schema import ColumnType, Label, Task
from woodlot_service.database.tables import ModelRecord
from woodlot_service.errors import WarningItem


class InputColumn(BaseModel):
    name: str
    type: ColumnType
    categories: list[str] | None = Field(None, description="The values seen in training.")


class ModelSummary(BaseModel):
    id: str
    name: str | None
    created_at: datetime
    dataset_id: str = Field(description="The table it was trained on, which may since be deleted.")
    algorithm: str
    target: str
    task: Task
    positive_class: Label | None
    threshold: float | None
    size_bytes: int = Field(description="The size of the archive.")

    @classmethod
    def of(cls, record: ModelRecord, **details: Any) -> Self:
        identity = {"id": record.id, "name": record.name, "created_at": record.created_at}
        return cls.model_validate(identity | record.summary | details)


class ModelDetail(ModelSummary):
    classes: list[Label] | None
    request: dict[str, Any] = Field(description="The training request, every default filled in.")
    input_schema: list[InputColumn] = Field(description="The columns that a prediction needs.")
    importances: dict[str, float] = Field(description="Each column's share in the fit.")
    warnings: list[WarningItem]
