"""/aliases"""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from woodlot_service.aliases import store
from woodlot_service.aliases.schemas import Alias, AliasBody, AliasName, AliasPage, SwitchOptions
from woodlot_service.database.tables import AliasRecord
from woodlot_service.http import examples
from woodlot_service.http.bodies import IncomingBody
from woodlot_service.http.description import json_body, problems, request_forms
from woodlot_service.http.fields import validate
from woodlot_service.http.paging import DEFAULT_LIMIT, Cursor, Limit, newest_first
from woodlot_service.http.state import CurrentService, Result, Service

router = APIRouter(tags=["aliases"])


@router.put(
    "/aliases/{name}",
    responses=problems(404, 409, 413),
    openapi_extra=request_forms(json_body(AliasBody, {"Promote": {"model_id": examples.MODEL_ID}})),
)
async def set_alias(service: CurrentService, request: Request, name: AliasName) -> Alias:
    """Point a name at a model. The name then works wherever a model's id does.

    A model that would break the name's callers gets 409 `incompatible_model`, unless forced.
    """
    async with IncomingBody(request, service.settings, "max_json_mb") as body:
        fields = await run_in_threadpool(body.fields_without_file, AliasBody, service.settings)
    asked = validate(AliasBody, fields)
    return Alias.of(await _change(service, partial(store.set_alias, service.database, name, asked)))


@router.get("/aliases")
def list_aliases(
    service: CurrentService, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> AliasPage:
    records, next_cursor = newest_first(service.database, AliasRecord, limit=limit, cursor=cursor)
    return AliasPage(items=list(map(Alias.of, records)), next_cursor=next_cursor)


@router.get("/aliases/{name}", responses=problems(404))
def get_alias(service: CurrentService, name: AliasName) -> Alias:
    return Alias.of(store.get_alias(service.database, name))


@router.post(
    "/aliases/{name}/rollback",
    responses=problems(404, 409, 413),
    openapi_extra=request_forms(
        json_body(SwitchOptions, {"With a note": {"note": "Too many false alarms"}}), required=False
    ),
)
async def roll_back_alias(service: CurrentService, request: Request, name: AliasName) -> Alias:
    """Return to the model before, compatible or not. Each rollback goes one further back."""
    fields = None
    async with IncomingBody(request, service.settings, "max_json_mb") as body:
        if body.size or body.is_form:
            read = partial(body.fields_without_file, SwitchOptions, service.settings)
            fields = await run_in_threadpool(read)
    asked = validate(SwitchOptions, {} if fields is None else fields)
    return Alias.of(await _change(service, partial(store.roll_back, service.database, name, asked)))


@router.delete("/aliases/{name}", status_code=204, responses=problems(404))
async def delete_alias(service: CurrentService, name: AliasName) -> None:
    """Delete a name and its history. Its models stay."""
    await _change(service, partial(store.delete_alias, service.database, name))


async def _change(service: Service, write: Callable[[], Result]) -> Result:
    result = await run_in_threadpool(write)
    service.models.forget_aliases()
    return result
