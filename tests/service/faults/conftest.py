"""A deployment that the fault tests share, and checks that each test leaves it clean."""

import pytest

from tests.api import CSV, ok, trained
from tests.service.faults.deployment import Deployment


@pytest.fixture(scope="session")
def shared_deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("faults")) as running:
        yield running


@pytest.fixture
def deployment(shared_deployment):
    """Shared, because processes start slowly. No test may log a crash or leave data behind."""
    deployment = shared_deployment
    worker, server = deployment.worker, deployment.server
    yield deployment
    if deployment.stores.leftovers():
        deployment.worker.until(
            lambda: not deployment.stores.leftovers(), "the leftovers to be swept"
        )
    deployment.stores.until_clean()
    for command in (worker, server):
        assert "Traceback" not in command.log, command.log


@pytest.fixture
def stored(deployment):
    """A new dataset's id."""
    return ok(deployment.api.post("/datasets", content=CSV), 201)["id"]


@pytest.fixture
def served(deployment, stored):
    """The id of a model trained on that dataset."""
    return trained(deployment.api, dataset_id=stored)
