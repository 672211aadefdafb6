"""`/aliases`: names for models, which can be switched to another model and rolled back.

A switch is rejected if the new model would break the alias's callers (see compatibility.py).
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.exc import IntegrityError
from starlette.concurrency import run_in_threadpool

from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import receive_fields
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, record_key, run_once
from woodlot_service.http.openapi import EXAMPLE_MODEL_ID, error_responses, json_body, request_body
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, Page, newest_first
from woodlot_service.http.state import CurrentService, Result
from woodlot_service.models.cache import CurrentModelCache, ModelCache
from woodlot_service.models.compatibility import BreakingChanges
from woodlot_service.models.store import find_model
from woodlot_service.storage.database import Database, find, find_or_404
from woodlot_service.storage.references import check_not_monitored
from woodlot_service.storage.tables import AliasRecord, ModelRecord, utc_now
from woodlot_service.vocabulary import ALIAS_NAME, ALIAS_RULE

router = APIRouter(tags=["aliases"])

AliasName = Annotated[
    str, Path(description="Up to 100 letters, digits, dots, dashes and underscores.")
]


class SwitchOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    expected_model_id: str | None = Field(
        None,
        max_length=100,
        description="The change fails with `alias_moved` unless the alias points to this model id.",
    )
    note: str | None = Field(
        None, max_length=1000, pattern=r"^[^\x00]*$", description="Kept in the history."
    )


class AliasBody(SwitchOptions):
    model_id: str = Field(description="A model's id, or an alias to copy the model from.")
    force: bool = Field(False, description="Switch even if the model is incompatible.")


class AliasSwitch(BaseModel):
    model_id: str
    action: Literal["set", "rollback", "keep"] = Field(
        description="`keep` is no switch: a retraining left the alias where it was."
    )
    at: datetime
    note: str | None = None


class Alias(BaseModel):
    name: str
    model_id: str
    previous_model_id: str | None = Field(description="The model that a rollback would restore.")
    created_at: datetime
    updated_at: datetime
    history: list[AliasSwitch] = Field(description="Newest first.")
    warnings: list[WarningItem] = Field(
        description="The breaking changes of the last switch, if it was forced or a rollback."
    )

    @classmethod
    def of(cls, record: AliasRecord) -> Self:
        return cls(
            name=record.id,
            model_id=record.model_id,
            previous_model_id=record.previous_model_ids[-1] if record.previous_model_ids else None,
            created_at=record.created_at,
            updated_at=next(each["at"] for each in record.history if each["action"] != "keep"),
            history=list(map(AliasSwitch.model_validate, record.history)),
            warnings=record.warnings,
        )


class AliasPage(Page[Alias]):
    """Newest first."""


@router.put(
    "/aliases/{name}",
    responses=error_responses(404, 409, 413),
    openapi_extra=request_body(json_body(AliasBody, {"Promote": {"model_id": EXAMPLE_MODEL_ID}})),
)
async def set_alias(
    service: CurrentService, model_cache: CurrentModelCache, request: Request, name: AliasName
) -> Alias:
    """Point an alias at a model. The alias then works wherever a model's id does.

    A model that would break the alias's callers gets 409 `incompatible_model`, unless forced.
    """
    options = await receive_fields(request, service, AliasBody)
    write = partial(_set_alias, service.database, name, options)
    return Alias.of(await _write_and_invalidate(model_cache, write))


@router.get("/aliases")
def list_aliases(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> AliasPage:
    records, next_cursor = newest_first(service.database, AliasRecord, limit=limit, cursor=cursor)
    return AliasPage(items=list(map(Alias.of, records)), next_cursor=next_cursor)


@router.get("/aliases/{name}", responses=error_responses(404))
def get_alias(service: CurrentService, name: AliasName) -> Alias:
    with service.database.read() as session:
        return Alias.of(find_or_404(session, AliasRecord, name))


@router.post(
    "/aliases/{name}/rollback",
    responses=error_responses(404, 409, 413),
    openapi_extra=request_body(
        json_body(SwitchOptions, {"With a note": {"note": "Too many false alarms"}}), required=False
    ),
)
async def roll_back_alias(
    service: CurrentService,
    model_cache: CurrentModelCache,
    request: Request,
    name: AliasName,
    idempotency_key: IdempotencyKey = None,
) -> Alias:
    """Return to the previous model, compatible or not. Repeat it to go further back."""
    options = await receive_fields(request, service, SwitchOptions, optional=True)
    fields = {"alias": name, **options.model_dump()}
    key = await IdempotentRequest.of(idempotency_key, "rollback", fields)
    write = partial(_roll_back, service.database, name, options, key)
    change = partial(_write_and_invalidate, model_cache, write)
    return Alias.of(await run_once(service.database, key, AliasRecord, change))


@router.delete("/aliases/{name}", status_code=204, responses=error_responses(404, 409))
async def delete_alias(
    service: CurrentService, model_cache: CurrentModelCache, name: AliasName
) -> None:
    """Delete an alias and its history. Its models are kept."""
    await _write_and_invalidate(model_cache, partial(_delete_alias, service.database, name))


async def _write_and_invalidate(model_cache: ModelCache, write: Callable[[], Result]) -> Result:
    """Run a database write on a thread, and then drop this process's cached aliases."""
    result = await run_in_threadpool(write)
    model_cache.forget_aliases()
    if model_cache.on_alias_change:
        await model_cache.on_alias_change()
    return result


def _set_alias(database: Database, name: str, options: AliasBody) -> AliasRecord:
    """Create or switch an alias. Setting its current model changes nothing, even in history."""
    if not ALIAS_NAME.fullmatch(name):
        raise InputError("invalid_alias", ALIAS_RULE)
    with suppress(IntegrityError):  # Another request created the alias first, so try again.
        return _try_set_alias(database, name, options)
    return _try_set_alias(database, name, options)


def _roll_back(
    database: Database, name: str, options: SwitchOptions, key: IdempotentRequest | None
) -> AliasRecord:
    """Undo the last switch that has not been undone.

    A rollback is the way out of a bad switch, so an incompatible model only gives warnings.
    """
    with database.write() as session:
        alias = find_or_404(session, AliasRecord, name, lock=True)
        _check_expected(name, alias, options.expected_model_id)
        if not alias.previous_model_ids:
            raise ServiceError(409, "no_previous_model", f"{name!r} has no switch left to undo")
        *earlier, model_id = alias.previous_model_ids
        model = find(session, ModelRecord, model_id, lock=True)
        if model is None:
            message = f"the model before, {model_id}, was deleted; choose one with PUT instead"
            raise ServiceError(409, "no_previous_model", message)
        alias.previous_model_ids = earlier
        changes = BreakingChanges.between(find_model(session, alias.model_id), model)
        _record_switch(alias, model, changes, "rollback", options.note)
        return record_key(session, key, alias)


def _delete_alias(database: Database, name: str) -> None:
    with database.write() as session:
        session.delete(find_or_404(session, AliasRecord, name, lock=True))
        check_not_monitored(session, "alias", name)


def _try_set_alias(database: Database, name: str, options: AliasBody) -> AliasRecord:
    with database.write() as session:
        alias = find(session, AliasRecord, name, lock=True)
        model = find_model(session, options.model_id, lock=True)
        _check_expected(name, alias, options.expected_model_id)
        if alias is None:
            alias = AliasRecord(id=name, previous_model_ids=[], history=[])
            session.add(alias)
            return _record_switch(alias, model, BreakingChanges([], []), "set", options.note)
        if alias.model_id == model.id:
            return alias
        changes = BreakingChanges.between(find_model(session, alias.model_id), model)
        if changes.causes and not options.force:
            message = (
                f"callers of {name!r} would break, or their predictions would change meaning: "
                f"{'; '.join(changes.causes)}. Use another alias, or set `force` to switch anyway"
            )
            raise ServiceError(409, "incompatible_model", message, causes=changes.causes)
        return switch_alias(alias, model, changes, options.note)


def switch_alias(
    alias: AliasRecord, model: ModelRecord, changes: BreakingChanges, note: str | None
) -> AliasRecord:
    """Point a locked alias at another model, in a way that a rollback can undo."""
    alias.previous_model_ids = [*alias.previous_model_ids, alias.model_id]
    return _record_switch(alias, model, changes, "set", note)


def _check_expected(name: str, alias: AliasRecord | None, expected_id: str | None) -> None:
    if expected_id is None or (alias is not None and alias.model_id == expected_id):
        return
    state = "does not exist" if alias is None else f"serves {alias.model_id}"
    message = (
        f"the alias {name!r} {state}, but `expected_model_id` is {expected_id!r}; "
        "nothing was changed, so look at the alias again"
    )
    raise ServiceError(409, "alias_moved", message)


def _record_switch(
    alias: AliasRecord, model: ModelRecord, changes: BreakingChanges, action: str, note: str | None
) -> AliasRecord:
    alias.model_id, alias.warnings = model.id, changes.as_warnings()
    add_to_history(alias, action, note)
    return alias


def add_to_history(alias: AliasRecord, action: str, note: str | None) -> None:
    at = utc_now().isoformat()
    entry = {"model_id": alias.model_id, "action": action, "at": at, "note": note}
    alias.history = [entry, *alias.history]
