"""/aliases"""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from woodlot_service.backend import Backend
from woodlot_service.http.bodies import Body, IncomingBody
from woodlot_service.http.fields import ModelT, validate
from woodlot_service.http.idempotency import IdempotencyKey, IdempotentRequest, run_once
from woodlot_service.http.load import Size
from woodlot_service.http.openapi import EXAMPLE_MODEL_ID, error_responses, json_body, request_body
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.state import CurrentService, Result, Service
from woodlot_service.models import alias_store as store
from woodlot_service.models.alias_schemas import (
    Alias,
    AliasBody,
    AliasName,
    AliasPage,
    SwitchOptions,
)
from woodlot_service.storage.tables import AliasRecord

router = APIRouter(tags=["aliases"])


@router.put(
    "/aliases/{name}",
    responses=error_responses(404, 409, 413),
    openapi_extra=request_body(json_body(AliasBody, {"Promote": {"model_id": EXAMPLE_MODEL_ID}})),
)
async def set_alias(service: CurrentService, request: Request, name: AliasName) -> Alias:
    """Point a name at a model. The name then works wherever a model's id does.

    A model that would break the name's callers gets 409 `incompatible_model`, unless forced.
    """
    async with IncomingBody(request, service, "max_json_mb") as body:
        asked = await service.run(Size.of_bytes(body.size), _read, AliasBody, body)
    return Alias.of(await _change(service, partial(store.set_alias, service.database, name, asked)))


@router.get("/aliases")
def list_aliases(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> AliasPage:
    records, next_cursor = newest_first(service.database, AliasRecord, limit=limit, cursor=cursor)
    return AliasPage(items=list(map(Alias.of, records)), next_cursor=next_cursor)


@router.get("/aliases/{name}", responses=error_responses(404))
def get_alias(service: CurrentService, name: AliasName) -> Alias:
    return Alias.of(store.get_alias(service.database, name))


@router.post(
    "/aliases/{name}/rollback",
    responses=error_responses(404, 409, 413),
    openapi_extra=request_body(
        json_body(SwitchOptions, {"With a note": {"note": "Too many false alarms"}}), required=False
    ),
)
async def roll_back_alias(
    service: CurrentService,
    request: Request,
    name: AliasName,
    idempotency_key: IdempotencyKey = None,
) -> Alias:
    """Return to the model before, compatible or not. Each rollback goes one further back."""
    asked = SwitchOptions()
    async with IncomingBody(request, service, "max_json_mb") as body:
        if body.size or body.is_form:
            asked = await service.run(Size.of_bytes(body.size), _read, SwitchOptions, body)
    key = await IdempotentRequest.of(
        idempotency_key, "rollback", {"alias": name, **asked.model_dump()}
    )
    write = partial(store.roll_back, service.database, name, asked, key)
    change = partial(_change, service, write)
    return Alias.of(await run_once(service.database, key, AliasRecord, change))


@router.delete("/aliases/{name}", status_code=204, responses=error_responses(404))
async def delete_alias(service: CurrentService, name: AliasName) -> None:
    """Delete a name and its history. Its models stay."""
    await _change(service, partial(store.delete_alias, service.database, name))


def _read(backend: Backend, schema: type[ModelT], body: Body) -> ModelT:
    return validate(schema, body.fields_without_file(schema, backend.settings))


async def _change(service: Service, write: Callable[[], Result]) -> Result:
    result = await run_in_threadpool(write)
    service.models.forget_aliases()
    return result
