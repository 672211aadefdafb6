"""Loaded models, of which the least recently used go first when memory is short.

Models never change, and the aliases in use are remembered, so a hit needs no database. What other
API processes delete or switch is noticed in the background. Only the event loop changes the cache,
which is why it has no lock.
"""

import asyncio
import logging
import sys
from collections import OrderedDict
from typing import Annotated, NamedTuple, NoReturn

import numpy as np
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot.model.trained import TrainedModel
from woodlot_service.backend import Backend
from woodlot_service.errors import ServiceError
from woodlot_service.http.state import app_state
from woodlot_service.models.store import get_model, load_model
from woodlot_service.settings import MEGABYTE
from woodlot_service.storage.tables import AliasRecord, ModelRecord

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.25


class Served(NamedTuple):
    id: str
    model: TrainedModel


class _Entry(NamedTuple):
    model: TrainedModel
    size: int


class ModelCache:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._database = backend, backend.database
        self._max_bytes = backend.settings.model_cache_mb * MEGABYTE
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._loading: dict[str, asyncio.Task[TrainedModel]] = {}
        self._aliased: dict[str, str] = {}
        self.n_bytes = 0

    async def get(self, reference: str) -> Served:
        """By its id or an alias."""
        model_id = self._aliased.get(reference, reference)
        if model_id in self._entries:
            self._entries.move_to_end(model_id)
            return Served(model_id, self._entries[model_id].model)
        aliased = self._aliased
        model_id = (await run_in_threadpool(get_model, self._database, reference)).id
        if model_id == reference:
            return await self._get_loaded(model_id)
        aliased[reference] = model_id
        try:
            return await self._get_loaded(model_id)
        except ServiceError:  # The alias moved on meanwhile, and its last model was deleted.
            return await self.get(reference)

    def forget(self, model_id: str) -> None:
        if entry := self._entries.pop(model_id, None):
            self.n_bytes -= entry.size
        self._loading.pop(model_id, None)

    def forget_aliases(self) -> None:
        """A new dict, so that a lookup that is still under way cannot bring back the past."""
        self._aliased = {}

    async def follow_changes(self) -> NoReturn:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if not self._entries:
                continue
            aliased, names = self._aliased, {*self._aliased}
            try:
                deleted, now = await run_in_threadpool(self._find_changes, {*self._entries}, names)
            except SQLAlchemyError as error:
                log.warning("Cannot check on cached models: %s", error)
                continue
            for name in names:
                if aliased[name] != now.get(name):
                    del aliased[name]
            for model_id in deleted:
                self.forget(model_id)

    async def _get_loaded(self, model_id: str) -> Served:
        if model_id in self._entries:
            return Served(model_id, self._entries[model_id].model)
        if model_id not in self._loading:  # Simultaneous requests share one load.
            self._loading[model_id] = asyncio.create_task(self._load(model_id))
        return Served(model_id, await asyncio.shield(self._loading[model_id]))

    async def _load(self, model_id: str) -> TrainedModel:
        try:
            entry = await run_in_threadpool(self._read, model_id)
        finally:
            forgotten_meanwhile = self._loading.pop(model_id, None) is not asyncio.current_task()
        if not forgotten_meanwhile:
            # A model larger than the whole cache stays alone: it is in memory to serve anyway.
            while self._entries and self.n_bytes + entry.size > self._max_bytes:
                self.forget(next(iter(self._entries)))
            self._entries[model_id] = entry
            self.n_bytes += entry.size
        return entry.model

    def _read(self, model_id: str) -> _Entry:
        model = load_model(self._backend, model_id)
        # A first prediction lays the trees out for walking, which the event loop must not wait for.
        model.score(model.schema.encode_rows([dict.fromkeys(model.schema.names)])[0])
        return _Entry(model, _footprint(model))

    def _find_changes(
        self, model_ids: set[str], names: set[str]
    ) -> tuple[set[str], dict[str, str]]:
        """The models that are gone, and where the aliases point."""
        stored = select(ModelRecord.id).where(ModelRecord.id.in_(model_ids))
        aliases = select(AliasRecord.id, AliasRecord.model_id).where(AliasRecord.id.in_(names))
        with self._database.read() as session:
            deleted = model_ids.difference(session.scalars(stored))
            return deleted, dict(session.execute(aliases).all())


CurrentModelCache = Annotated[ModelCache, app_state("model_cache")]


def _footprint(model: TrainedModel) -> int:
    """The bytes of all the arrays, containers and text that a model holds."""
    total, seen, waiting = 0, set(), list[object]([model])
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        total += item.nbytes if isinstance(item, np.ndarray) else sys.getsizeof(item)
        if isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            waiting += item
        elif type(item).__module__.startswith("woodlot."):
            waiting += getattr(item, "__dict__", {}).values()
    return total
