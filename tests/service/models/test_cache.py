"""The API's cache of loaded models."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import event

from tests.api import trained
from tests.servers import settings_of
from woodlot_service.backend import Backend
from woodlot_service.models.cache import ModelCache


@pytest.mark.parametrize(("megabytes", "keeps_both"), [(10, True), (0.001, False)])
def test_a_hit_needs_no_database_and_the_oldest_model_is_evicted(
    api, server, dataset_id, model_id, megabytes, keeps_both
):
    other_id = trained(api, dataset_id=dataset_id)
    checkouts = []

    async def use(cache):
        first = await cache.get(model_id)
        second = await cache.get(other_id)
        assert checkouts
        checkouts.clear()
        assert (await cache.get(other_id)).model is second.model
        assert not checkouts
        assert ((await cache.get(model_id)).model is first.model) == keeps_both

    backend = Backend(settings_of(server.data_dir).model_copy(update={"model_cache_mb": megabytes}))
    with closing(backend.database) as database:
        event.listen(database.engine, "checkout", lambda *_: checkouts.append(1))
        asyncio.run(use(ModelCache(backend)))
