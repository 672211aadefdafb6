"""An alias moves in the transaction that publishes the job, or not at all."""

from functools import partial

import pytest

from tests.service.records import add_job, count
from tests.training.tables import customers, trained
from woodlot.evaluation.comparison import MetricDifference
from woodlot_service.jobs.queue import Queue, Success, cancel, get_job
from woodlot_service.models.promotion import ModelPair, Promotion, promote
from woodlot_service.models.store import describe_model, resolve_alias
from woodlot_service.storage.blobs import write_blob
from woodlot_service.storage.tables import AliasRecord, ModelRecord

WIN = MetricDifference(
    value=0.9, against=0.8, difference=0.1, interval=(0.05, 0.15), direction="maximize",
    verdict="better",
)  # fmt: skip


def staged(database, job, id, features):
    model = trained(customers(60), target="churn", algorithm="decision_tree", features=features)
    record = describe_model(model.model, 1, dataset_id=None)
    record.id, record.warnings = id, []
    record.archive_id = write_blob(database, b"archive", job_id=job.id, attempt=job.attempt)
    return record


@pytest.fixture
def running(database, settings):
    """A running job, while the alias `live` serves the model `old`."""
    add_job(database)
    job = Queue(database, settings).claim()
    old = staged(database, job, "old", ["income"])
    with database.write() as session:
        session.add(old)
        session.flush()
        lists = {"previous_model_ids": [], "history": [], "warnings": []}
        session.add(AliasRecord(id="live", model_id="old", **lists))
    return job


def publish(database, settings, job, features, alias="live"):
    """Publish a winner. Returns the model that `live` serves, and the job's promotion."""
    promotion, contest = Promotion(alias=alias, metric="roc_auc"), ModelPair(job.id, "old", 99, WIN)
    records = [staged(database, job, job.id, features)]
    success = Success(records, on_publish=partial(promote, promotion, contest))
    Queue(database, settings).publish(job, success)
    with database.read() as session:
        served = resolve_alias(session, "live")
    return served, get_job(database, job.id).details.get("promotion")


def test_a_winner_is_promoted_with_its_numbers(database, settings, running):
    served, promotion = publish(database, settings, running, ["income"])
    assert (served, promotion["promoted"]) == (running.id, True)
    assert "0.9 against 0.8, a difference of +0.1 (95% interval +0.05 to" in promotion["reason"]


@pytest.mark.parametrize(
    ("features", "alias", "cause"),
    [(["income", "plan"], "live", "also needs 'plan'"), (["income"], "gone", "was deleted")],
)
def test_a_winner_that_cannot_be_served_is_only_stored(
    database, settings, running, features, alias, cause
):
    served, promotion = publish(database, settings, running, features, alias)
    assert (served, promotion["promoted"], count(database, ModelRecord)) == ("old", False, 2)
    assert cause in promotion["reason"]


def test_a_job_that_was_cancelled_at_the_last_moment_moves_nothing(database, settings, running):
    with database.write() as session:
        cancel(session, running.id)
    assert publish(database, settings, running, ["income"]) == ("old", None)
