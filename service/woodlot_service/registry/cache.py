"""Loaded models, of which the least recently used go first when memory is short.

Models never change, so a hit needs no database. Deletions by other API processes are noticed in
the background. Only the event loop touches the cache, which is why it has no lock.
"""

import asyncio
import logging
import sys
from collections import OrderedDict
from typing import NamedTuple, NoReturn

import numpy as np
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from woodlot import archive
from woodlot.model import Model
from woodlot_service.database.blobs import read_blob
from woodlot_service.database.engine import Database
from woodlot_service.database.tables import ModelRecord
from woodlot_service.registry.store import get_model

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5


class _Entry(NamedTuple):
    model: Model
    size: int


class ModelCache:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._loading: dict[str, asyncio.Task[Model]] = {}

    async def get(self, model_id: str) -> Model:
        if model_id in self._entries:
            self._entries.move_to_end(model_id)
            return self._entries[model_id].model
        if model_id not in self._loading:  # Simultaneous requests share one load.
            self._loading[model_id] = asyncio.create_task(self._load(model_id))
        return await asyncio.shield(self._loading[model_id])

    def forget(self, model_id: str) -> None:
        self._entries.pop(model_id, None)
        self._loading.pop(model_id, None)

    async def forget_deleted(self) -> NoReturn:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            if not self._entries:
                continue
            try:
                for model_id in await run_in_threadpool(self._find_deleted, {*self._entries}):
                    self.forget(model_id)
            except SQLAlchemyError as error:
                log.warning("Cannot check on cached models: %s", error)

    async def _load(self, model_id: str) -> Model:
        try:
            entry = await run_in_threadpool(self._read, model_id)
        finally:
            forgotten_meanwhile = self._loading.pop(model_id, None) is not asyncio.current_task()
        if not forgotten_meanwhile:
            # A model larger than the whole cache stays alone: it is in memory to serve anyway.
            room = self._max_bytes - entry.size - sum(kept.size for kept in self._entries.values())
            while room < 0 and self._entries:
                room += self._entries.popitem(last=False)[1].size
            self._entries[model_id] = entry
        return entry.model

    def _read(self, model_id: str) -> _Entry:
        data = read_blob(self._database, get_model(self._database, model_id).archive_id)
        model = archive.from_bytes(data)
        # A first prediction lays the trees out for walking, which the event loop must not wait for.
        model.score(model.schema.encode_rows([dict.fromkeys(model.schema.names)])[0])
        return _Entry(model, _footprint(model))

    def _find_deleted(self, model_ids: set[str]) -> set[str]:
        with self._database.read() as session:
            stored = session.scalars(select(ModelRecord.id).where(ModelRecord.id.in_(model_ids)))
            return model_ids.difference(stored)


def _footprint(model: Model) -> int:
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
