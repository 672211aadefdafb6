"""The server that most service tests share, with one dataset and one model."""

import gc

import pytest

from tests.api import CLAIMS, CSV, POLICIES, ok, trained
from tests.reviews import review_rows
from tests.servers import Server


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection scans all the imported libraries.


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `woodlot serve`, with a small connection pool and limits that are easy to reach."""
    limits = {"max_upload_mb": 3, "max_unpacked_mb": 4, "max_json_mb": 1}
    with Server(tmp_path_factory.mktemp("server"), database_pool_size=2, **limits) as running:
        running.until_logged("Worker ready")
        yield running
        assert "Traceback" not in running.log, running.log


@pytest.fixture(scope="session")
def api(server):
    return server.client


@pytest.fixture(scope="session")
def dataset_id(api):
    return ok(api.post("/datasets", content=CSV), 201)["id"]


@pytest.fixture(scope="session")
def model_id(api, dataset_id):
    return trained(api, dataset_id=dataset_id)


@pytest.fixture(scope="session")
def claims_model(api):
    return trained(api, rows=POLICIES, **CLAIMS)


@pytest.fixture(scope="session")
def reviews_model(api):
    data = {"rows": review_rows(), "target": "returned", "features": ["review", "price"]}
    fit = {"algorithm": "extreme_boosting", "params": {"n_estimators": 30, "max_depth": 3}}
    return trained(api, validation={"method": "holdout"}, **data, **fit)
