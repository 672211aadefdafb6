"""An alias as its user sees it."""

from datetime import datetime
from typing import Annotated, Literal, Self

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot_service.http.paging import Page
from woodlot_service.storage.tables import AliasRecord

AliasName = Annotated[
    str, Path(description="Up to 100 letters, digits, dots, dashes and underscores.")
]


class SwitchOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    expected_model_id: str | None = Field(
        None,
        max_length=100,
        description="A model's id. Unless the alias still serves it, the reply is `alias_moved`.",
    )
    note: str | None = Field(
        None, max_length=1000, pattern=r"^[^\x00]*$", description="Kept in the history."
    )


class AliasBody(SwitchOptions):
    model_id: str = Field(description="A model's id, or another alias, whose model is taken.")
    force: bool = Field(False, description="Switch even if the model is incompatible.")


class AliasSwitch(BaseModel):
    model_id: str
    action: Literal["set", "rollback"]
    at: datetime
    note: str | None = None


class Alias(BaseModel):
    name: str
    model_id: str
    previous_model_id: str | None = Field(description="Where a rollback would lead.")
    created_at: datetime
    updated_at: datetime
    history: list[AliasSwitch] = Field(description="Newest first.")
    warnings: list[WarningItem] = Field(
        description="What the last switch broke for callers, if it was forced or a rollback."
    )

    @classmethod
    def of(cls, record: AliasRecord) -> Self:
        return cls(
            name=record.id,
            model_id=record.model_id,
            previous_model_id=record.previous_model_ids[-1] if record.previous_model_ids else None,
            created_at=record.created_at,
            updated_at=record.history[0]["at"],
            history=list(map(AliasSwitch.model_validate, record.history)),
            warnings=record.warnings,
        )


class AliasPage(Page[Alias]):
    """Newest first."""
