"""Sets, rolls back and deletes aliases."""

from contextlib import suppress

from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from woodlot.base.errors import InputError
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.http.idempotency import IdempotentRequest, record_key
from woodlot_service.models.alias_names import ALIAS_NAME, ALIAS_RULE
from woodlot_service.models.alias_schemas import AliasBody, SwitchOptions
from woodlot_service.models.compatibility import BreakingChanges
from woodlot_service.models.store import find_model
from woodlot_service.storage.database import Database, find
from woodlot_service.storage.tables import AliasRecord, ModelRecord, utc_now


def get_alias(database: Database, name: str) -> AliasRecord:
    with database.read() as session:
        return _require(session, name)


def set_alias(database: Database, name: str, asked: AliasBody) -> AliasRecord:
    """Setting the model that it already has changes nothing, not even the history."""
    if not ALIAS_NAME.fullmatch(name):
        raise InputError("invalid_alias", ALIAS_RULE)
    with suppress(IntegrityError):  # Another request created it first.
        return _set(database, name, asked)
    return _set(database, name, asked)


def roll_back(
    database: Database, name: str, asked: SwitchOptions, key: IdempotentRequest | None
) -> AliasRecord:
    """Undo the last switch that has not been undone.

    This is the way out of a bad switch, so an incompatible model only brings warnings.
    """
    with database.write() as session:
        alias = _require(session, name, lock=True)
        _check_expected(name, alias, asked.expected_model_id)
        if not alias.previous_model_ids:
            raise ServiceError(409, "no_previous_model", f"{name!r} has no switch left to undo")
        *earlier, model_id = alias.previous_model_ids
        model = find(session, ModelRecord, model_id, lock=True)
        if model is None:
            message = f"the model before, {model_id}, was deleted; choose one with PUT instead"
            raise ServiceError(409, "no_previous_model", message)
        alias.previous_model_ids = earlier
        changes = BreakingChanges.between(find_model(session, alias.model_id), model)
        return record_key(session, key, _switch(alias, model, changes, "rollback", asked.note))


def delete_alias(database: Database, name: str) -> None:
    with database.write() as session:
        session.delete(_require(session, name, lock=True))


def _set(database: Database, name: str, asked: AliasBody) -> AliasRecord:
    with database.write() as session:
        alias = find(session, AliasRecord, name, lock=True)
        model = find_model(session, asked.model_id, lock=True)
        _check_expected(name, alias, asked.expected_model_id)
        if alias is None:
            alias = AliasRecord(id=name, previous_model_ids=[], history=[])
            session.add(alias)
            return _switch(alias, model, BreakingChanges([], []), "set", asked.note)
        if alias.model_id == model.id:
            return alias
        changes = BreakingChanges.between(find_model(session, alias.model_id), model)
        if changes.causes and not asked.force:
            message = (
                f"callers of {name!r} would break, or their predictions would change meaning: "
                f"{'; '.join(changes.causes)}. Use another alias, or set `force` to switch anyway"
            )
            raise ServiceError(409, "incompatible_model", message, causes=changes.causes)
        alias.previous_model_ids = [*alias.previous_model_ids, alias.model_id]
        return _switch(alias, model, changes, "set", asked.note)


def _check_expected(name: str, alias: AliasRecord | None, expected_id: str | None) -> None:
    if expected_id is None or (alias is not None and alias.model_id == expected_id):
        return
    state = "does not exist" if alias is None else f"serves {alias.model_id}"
    message = (
        f"the alias {name!r} {state}, but `expected_model_id` is {expected_id!r}; "
        "nothing was changed, so look at the alias again"
    )
    raise ServiceError(409, "alias_moved", message)


def _switch(
    alias: AliasRecord, model: ModelRecord, changes: BreakingChanges, action: str, note: str | None
) -> AliasRecord:
    alias.model_id, alias.warnings = model.id, changes.as_warnings()
    switch = {"model_id": model.id, "action": action, "at": utc_now().isoformat(), "note": note}
    alias.history = [switch, *alias.history]
    return alias


def _require(session: Session, name: str, *, lock: bool = False) -> AliasRecord:
    alias = find(session, AliasRecord, name, lock=lock)
    if alias is None:
        raise NotFoundError("alias", name)
    return alias
