"""Whatever a release stored opens whole, and answers as it did. `freeze.py` wrote the folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import woodlot
from tests.api import finished, ok
from tests.archives import members_of
from tests.servers import Command, Server
from woodlot.predictor import Predictor
from woodlot_service.cli import app

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("*.*.*/"))
ARCHIVES = sorted(HERE.glob("*/archives/*.woodlot"))
# Not to the last bit: exp and log round by the processor. A report's figures are sums of those.
OF_PREDICTIONS, OF_REPLIES = {"rel": 1e-12, "abs": 0}, {"rel": 1e-9, "abs": 1e-12}


def read(path):
    return json.loads(path.read_text())


def assert_still_holds(then, now, where, tolerance=OF_PREDICTIONS):
    """Replies may gain fields."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert_still_holds(value, now[name], f"{where} {name}", tolerance)
    elif isinstance(then, list):
        for pair in zip(then, now, strict=True):
            assert_still_holds(*pair, where, tolerance)
    elif isinstance(then, float):
        assert now == pytest.approx(then, **tolerance), where
    else:
        assert (type(now), now) == (type(then), then), where


@pytest.mark.filterwarnings("ignore:.*had no gaps in training")
@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_an_archive_predicts_what_it_did_in_the_library_and_the_service(path, api):
    answers = read(path.with_name("predictions.json"))
    then, model = answers[path.stem], woodlot.load(path)
    rows = then.pop("rows", answers["rows"])
    probabilities = model.predict_proba(rows).tolist() if len(model.classes_) else None
    loaded = {"predictions": model.predict(rows).tolist(), "probabilities": probabilities}
    assert_still_holds(then, loaded, "loaded")

    model_id = ok(api.post("/models", content=path.read_bytes()), 201)["id"]
    served = ok(api.post("/predict", json={"model_id": model_id, "rows": rows}))
    assert_still_holds(then, {"probabilities": None} | served, "imported")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_saved_estimator_predicts_what_it_did(release):
    then, model = read(release / "estimator.json"), woodlot.load(release / "estimator.woodlot")

    assert model.predict_proba(np.array(then["rows"])).tolist() == then["probabilities"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_archives_are_all_there(release):
    names = {path.stem for path in release.glob("archives/*.woodlot")}

    assert names == read(release / "archives/predictions.json").keys() - {"rows"}


def test_every_kind_of_predictor_has_an_archive():
    manifests = "".join(
        members_of(path.read_bytes())["manifest.json"].decode() for path in ARCHIVES
    )

    unfrozen = {kind for kind in Predictor.kinds if f'"kind": "{kind}"' not in manifests}
    assert unfrozen == {"curve"}  # That is only the calibrators' base class.


def copy_data(release, data_dir):
    shutil.copytree(release / "data", data_dir)


def restore_backup(release, data_dir):
    command, variables = (
        ["restore", str(release / "backup.zip")],
        {"WOODLOT_DATA_DIR": str(data_dir)},
    )
    result = CliRunner().invoke(app, command, env=variables)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("bring", [copy_data, pytest.param(restore_backup, marks=pytest.mark.slow)])
def test_a_service_on_earlier_data_answers_as_it_did_and_goes_on(release, bring, tmp_path):
    bring(release, tmp_path / "data")
    with Server(tmp_path / "data", workers=0) as server:
        api = server.client
        for exchange in read(release / "replies.json").values():
            request = exchange["request"]
            now = ok(api.request(**request))
            assert_still_holds(exchange["reply"], now, request["url"], OF_REPLIES)
        for job in ok(api.get("/jobs?status=succeeded"))["items"]:
            if job["kind"] in ("train", "evaluate"):
                api.get(f"/metrics/{job['id']}/report").raise_for_status()

        (queued,) = ok(api.get("/jobs?status=queued"))["items"]
        request = {"model_id": "churn", "dataset_id": queued["dataset_id"]}
        of_trained = ok(api.post("/evaluations", json=request), 202)
        request["model_id"] = ok(api.post("/aliases/churn/rollback"))["model_id"]
        of_imported = ok(api.post("/evaluations", json=request), 202)
        with Command(server.data_dir, "worker"):
            for job in (queued, of_trained, of_imported):
                assert finished(api, job["id"])["status"] == "succeeded"
        # These archives carry no hashes of their training rows, so the stored table gives them.
        warnings = ok(api.get(f"/metrics/{of_trained['id']}"))["warnings"]
        assert {"training_rows", "training_dataset"} & {each["code"] for each in warnings}
