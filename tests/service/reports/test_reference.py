"""Models of release 0.1.0 get their reference and their ranges from their dataset."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select, update

from tests.servers import settings_of
from woodlot.model.archive import reference_to_bytes
from woodlot_service.backend import Backend
from woodlot_service.datasets.store import delete_dataset
from woodlot_service.models.store import load_model
from woodlot_service.monitors.report import build_monitor_report
from woodlot_service.monitors.schemas import MonitorBody
from woodlot_service.monitors.store import create_monitor
from woodlot_service.reports.reference import model_reference
from woodlot_service.storage.migrate import migrate
from woodlot_service.storage.tables import JobRecord, JobStatus, ModelRecord


@pytest.fixture
def released(tmp_path):
    """A backend on that release's data, and its models with their datasets, the imported last."""
    shutil.copytree(Path(__file__).parents[2] / "released/0.1.0/data", tmp_path / "data")
    backend = Backend(settings_of(tmp_path / "data"))
    with closing(backend.database) as database:
        migrate(database)
        with database.write() as session:
            session.execute(update(JobRecord).values(status=JobStatus.SUCCEEDED))
            query = select(ModelRecord.id, ModelRecord.dataset_id).order_by(ModelRecord.serial)
            models = session.execute(query).all()
        yield backend, models


def test_a_reference_is_kept_once_made_and_is_otherwise_gone_with_the_dataset(released):
    backend, (binary, multiclass, regression, imported) = released
    made = {each.id: model_reference(backend, each.id) for each in (binary, multiclass)}
    delete_dataset(backend, binary.dataset_id)

    for model_id, reference in made.items():
        assert list(reference.names) == load_model(backend, model_id).schema.names
        kept = model_reference(backend, model_id)
        assert reference_to_bytes(kept) == reference_to_bytes(reference)
    for model_id in (regression.id, imported.id, "absent"):
        assert model_reference(backend, model_id) is None


def test_a_monitor_says_that_the_reference_is_gone(released):
    backend, (binary, _, regression, _) = released

    def warned(model_id):
        monitor = create_monitor(backend.database, MonitorBody(model_id=model_id), None)
        return "no_reference" in str(build_monitor_report(backend, monitor.id).warnings)

    assert not warned(binary.id)
    delete_dataset(backend, regression.dataset_id)
    assert (warned(binary.id), warned(regression.id)) == (False, True)


def test_far_off_values_are_told_by_the_datasets_profile(released):
    backend, (binary, *_) = released
    schema = load_model(backend, binary.id).schema

    def warned(bill):
        warnings = schema.encode_rows([schema.blank_row() | {"bill": bill}])[1]
        return [each["column"] for each in warnings if each["code"] == "out_of_range"]

    assert (warned(1170.62), warned(1_170_620)) == ([], ["bill"])
