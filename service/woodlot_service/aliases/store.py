"""Sets, rolls back and deletes aliases."""

from contextlib import suppress

from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from woodlot.errors import InputError
from woodlot_service.aliases.changes import changes_for_callers
from woodlot_service.aliases.names import ALIAS_NAME, ALIAS_RULE
from woodlot_service.database.engine import Database, find
from woodlot_service.database.tables import AliasRecord, ModelRecord, utc_now
from woodlot_service.errors import NotFoundError, ServiceError
from woodlot_service.registry.store import find_model


def get_alias(database: Database, name: str) -> AliasRecord:
    with database.read() as session:
        return _require(session, name)


def set_alias(database: Database, name: str, model_id: str) -> AliasRecord:
    """Setting the model that it already has changes nothing, so a retry is harmless."""
    if not ALIAS_NAME.fullmatch(name):
        raise InputError("invalid_alias", ALIAS_RULE)
    with suppress(IntegrityError):  # Another request created it first.
        return _set(database, name, model_id)
    return _set(database, name, model_id)


def roll_back(database: Database, name: str) -> AliasRecord:
    """Undo the last switch that has not been undone."""
    with database.write() as session:
        alias = _require(session, name, lock=True)
        if not alias.previous_model_ids:
            raise ServiceError(409, "no_previous_model", f"{name!r} has no switch left to undo")
        *earlier, model_id = alias.previous_model_ids
        model = find(session, ModelRecord, model_id, lock=True)
        if model is None:
            message = f"the model before, {model_id}, was deleted; choose one with PUT instead"
            raise ServiceError(409, "no_previous_model", message)
        alias.previous_model_ids = earlier
        return _switch(session, alias, model, "rollback")


def delete_alias(database: Database, name: str) -> None:
    with database.write() as session:
        session.delete(_require(session, name, lock=True))


def _set(database: Database, name: str, model_id: str) -> AliasRecord:
    with database.write() as session:
        alias = find(session, AliasRecord, name, lock=True)
        model = find_model(session, model_id, lock=True)
        if alias is None:
            alias = AliasRecord(id=name, model_id=model.id, previous_model_ids=[], history=[])
        elif alias.model_id == model.id:
            return alias
        else:
            alias.previous_model_ids = [*alias.previous_model_ids, alias.model_id]
        return _switch(session, alias, model, "set")


def _switch(session: Session, alias: AliasRecord, model: ModelRecord, action: str) -> AliasRecord:
    alias.warnings = changes_for_callers(find_model(session, alias.model_id), model)
    alias.model_id = model.id
    switch = {"model_id": model.id, "action": action, "at": utc_now().isoformat()}
    alias.history = [switch, *alias.history]
    session.add(alias)
    return alias


def _require(session: Session, name: str, *, lock: bool = False) -> AliasRecord:
    alias = find(session, AliasRecord, name, lock=lock)
    if alias is None:
        raise NotFoundError("alias", name)
    return alias
