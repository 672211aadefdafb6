"""An LRU cache of loaded models, bounded by their size in memory.

Models are immutable and aliases are cached too, so a hit needs no database query. A background loop
picks up deletions and alias changes made by other API processes. Only the event loop modifies the
cache, so it needs no lock.
"""

import asyncio
import logging
import sys
from collections import OrderedDict
from collections.abc import Awaitable, Callable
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

_WARM_UP_BATCH_ROWS = 64  # More than a batch of tiny requests usually has.

_RECHECK_SECONDS = 0.25


class ServedModel(NamedTuple):
    """A loaded model, with its real id even if it was requested by an alias."""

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
        self._aliases: dict[str, str] = {}
        self.n_bytes = 0
        self.on_alias_change: Callable[[], Awaitable[None]] | None = None
        """Awaited after this process has changed an alias."""

    async def get(self, reference: str) -> ServedModel:
        """The model with this id or alias, loaded if necessary."""
        model_id = self._aliases.get(reference, reference)
        if model_id in self._entries:
            self._entries.move_to_end(model_id)
            return ServedModel(model_id, self._entries[model_id].model)
        aliases = self._aliases
        model_id = (await run_in_threadpool(get_model, self._database, reference)).id
        if model_id == reference:
            return await self._get_loaded(model_id)
        aliases[reference] = model_id
        try:
            return await self._get_loaded(model_id)
        # The alias has just moved, and the model that it pointed to was deleted.
        except ServiceError:
            return await self.get(reference)

    def forget(self, model_id: str) -> None:
        if entry := self._entries.pop(model_id, None):
            self.n_bytes -= entry.size
        self._loading.pop(model_id, None)

    def forget_aliases(self) -> None:
        """Replace the dict, so that a lookup in progress writes its stale result to the old one."""
        self._aliases = {}

    async def follow_changes(self) -> NoReturn:
        """A background loop that drops deleted models and moved aliases from the cache."""
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if not self._entries:
                continue
            aliases, names = self._aliases, {*self._aliases}
            try:
                deleted, current = await run_in_threadpool(
                    self._find_changes, {*self._entries}, names
                )
            except SQLAlchemyError as error:
                log.warning("Cannot check on cached models: %s", error)
                continue
            for name in names:
                if aliases[name] != current.get(name):
                    del aliases[name]
            for model_id in deleted:
                self.forget(model_id)

    async def _get_loaded(self, model_id: str) -> ServedModel:
        if model_id in self._entries:
            return ServedModel(model_id, self._entries[model_id].model)
        if model_id not in self._loading:  # Concurrent requests share one load.
            self._loading[model_id] = asyncio.create_task(self._load(model_id))
        return ServedModel(model_id, await asyncio.shield(self._loading[model_id]))

    async def _load(self, model_id: str) -> TrainedModel:
        try:
            entry = await run_in_threadpool(self._read, model_id)
        finally:
            was_evicted = self._loading.pop(model_id, None) is not asyncio.current_task()
        if not was_evicted:
            # A model larger than the cache is kept alone, since serving it needs the memory anyway.
            while self._entries and self.n_bytes + entry.size > self._max_bytes:
                self.forget(next(iter(self._entries)))
            self._entries[model_id] = entry
            self.n_bytes += entry.size
        return entry.model

    def _read(self, model_id: str) -> _Entry:
        model = load_model(self._backend, model_id)
        # One row and a batch each build a layout of the trees, so do that off the event loop.
        interval = 0.5 if model.conformal and model.conformal.supports(0.5) else None
        for n_rows in (1, _WARM_UP_BATCH_ROWS):
            features, _ = model.schema.encode_rows([model.schema.blank_row()] * n_rows)
            model.score(features, interval=interval)
        return _Entry(model, _memory_bytes(model))

    def _find_changes(
        self, model_ids: set[str], names: set[str]
    ) -> tuple[set[str], dict[str, str]]:
        """Which of these models were deleted, and the current model of each of these aliases."""
        stored = select(ModelRecord.id).where(ModelRecord.id.in_(model_ids))
        aliases = select(AliasRecord.id, AliasRecord.model_id).where(AliasRecord.id.in_(names))
        with self._database.read() as session:
            deleted = model_ids.difference(session.scalars(stored))
            return deleted, dict(session.execute(aliases).all())


CurrentModelCache = Annotated[ModelCache, app_state("model_cache")]


def _memory_bytes(model: TrainedModel) -> int:
    """The bytes of all the arrays, containers and text that a model holds."""
    total, seen, stack = 0, set(), list[object]([model])
    while stack:
        item = stack.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        total += item.nbytes if isinstance(item, np.ndarray) else sys.getsizeof(item)
        if isinstance(item, dict):
            stack += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            stack += item
        elif type(item).__module__.startswith("woodlot."):
            stack += getattr(item, "__dict__", {}).values()
    return total
