"""Reports with folds of groups or periods, wherever users read them."""

import re
import shutil
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from tests.api import all_items, ok, run_job
from tests.servers import Server, settings_of
from woodlot_service.backend import Backend
from woodlot_service.cli import app
from woodlot_service.cli.output import number
from woodlot_service.reports.store import compute_report, load_scores
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import ModelRecord, ReportRecord

RELEASE = Path(__file__).parents[2] / "released" / "0.1.0"
RELEASED_MODEL = "51b1b74d605a45fb9a7e8459959fdc83"


def drifting_noise():
    """A request on noise whose positive rate, and whose `delay`, rise over time."""
    rng = np.random.default_rng(0)
    rates = np.repeat([0.03, 0.05, 0.15, 0.4, 0.7], 600)
    rows = [
        {"day": day, "noise": rng.normal(), "late": "Yes" if rng.random() < rate else "No"}
        for day, rate in enumerate(rates)
    ]
    for row, rate in zip(rows, rates, strict=True):
        row["delay"] = rng.normal(10 * rate)
        row["steady"] = rng.normal(row["noise"])
    return {
        "rows": rows,
        "target": "late",
        "features": ["noise"],
        "algorithm": "linear",
        "validation": {"method": "time", "column": "day", "folds": 4},
    }


@pytest.fixture(scope="module")
def models(api):
    goals = [{"method": "min_recall", "value": 0.9}, {"method": "f_beta"}]
    return [run_job(api, "/train", threshold=goal, **drifting_noise())["id"] for goal in goals]


def text_of(reply):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", reply.raise_for_status().text)).split())


def printed(api, id, *options):
    return CliRunner().invoke(app, ["metrics", id, "--url", str(api.base_url), *options]).output


def test_the_headline_is_the_mean_of_the_folds(api, models):
    report, items = (
        ok(api.get(f"/metrics/{models[0]}")),
        all_items(api, f"/metrics/{models[0]}/scores"),
    )
    is_late = np.array([item["actual"] == "Yes" for item in items])
    scores, fold = (np.array([item[name] for item in items]) for name in ("score", "fold"))
    areas = [roc_auc_score(is_late[fold == at], scores[fold == at]) for at in range(4)]
    low, high = report["intervals"]["roc_auc"]

    assert report["metrics"]["roc_auc"] == pytest.approx(np.mean(areas))
    assert low < 0.5 < high < 0.6 < 0.7 < roc_auc_score(is_late, scores)
    what_if = ok(api.get(f"/metrics/{models[0]}?threshold=0.1"))["metrics"]
    assert what_if["roc_auc"] == report["metrics"]["roc_auc"]
    assert what_if["mcc"] == pytest.approx(0, abs=0.05)


def test_every_page_and_the_command_line_show_that_headline(api, models):
    id, report = models[0], ok(api.get(f"/metrics/{models[0]}"))
    area, compare = report["metrics"]["roc_auc"], f"/ui/compare?id={id}&id={models[1]}"
    for path in ("/ui/models", f"/metrics/{id}/roc.svg"):
        assert f"{area:.3f}" in text_of(api.get(path)), path

    shown = printed(api, id)
    assert re.search(rf"ROC AUC +{number(area)} ", shown)
    pages = [
        text_of(api.get(path)) for path in (f"/ui/models/{id}", f"/metrics/{id}/report", compare)
    ]
    assert all(f"{area:.3f}" in page for page in pages)
    for text in (shown, *pages):
        assert "by time in “day”, 4 folds" in text
        assert report["validation"]["reason"] in text
        assert "each fold's own" not in text
        assert "chosen to find at least 90% of the rows that are “Yes”" in text
    assert "chosen for the best F1, a balance of recall and precision for “Yes”" in pages[-1]


@pytest.mark.parametrize("positive", ["Yes", "No"])
def test_the_default_goal_is_put_in_words_about_the_rare_class(api, positive):
    request = drifting_noise() | {"positive_class": positive}
    id = run_job(api, "/train", **request)["id"]
    for text in (printed(api, id), text_of(api.get(f"/ui/models/{id}"))):
        assert "chosen for the best F1, a balance of recall and precision for “Yes”" in text


def store_pooled(data_dir, id, warnings):
    """Rewrite a report as release 0.1.0 would have stored it, and return its metrics."""
    backend = Backend(settings_of(data_dir))
    database = backend.database
    with database.read() as session:
        scores = load_scores(backend, find(session, ReportRecord, id))
    content = compute_report(replace(scores, pool_folds=True))
    with database.write() as session:
        report, model = find(session, ReportRecord, id), find(session, ModelRecord, id)
        report.content, report.metrics = content, content["metrics"]
        report.warnings = model.warnings = [*report.warnings, *warnings]
    database.close()
    return content["metrics"]


def test_a_stored_report_is_corrected_only_if_pooling_lifted_it(server, api):
    data_dir, fields = server.data_dir, ("metrics", "intervals", "warnings")
    requests = [drifting_noise() | {"target": name} for name in ("late", "delay", "steady")]
    requests[1]["features"] = ["day"]
    ids = [run_job(api, "/train", **request)["id"] for request in requests]
    right = [ok(api.get(f"/metrics/{id}")) for id in ids]
    late = store_pooled(data_dir, ids[0], [{"code": "folds_differ", "message": "they differ"}])
    delay, steady = (store_pooled(data_dir, id, []) for id in ids[1:])
    assert late["roc_auc"] > 0.7
    assert right[1]["metrics"]["r2"] < 0 < delay["r2"]
    assert steady["r2"] != right[2]["metrics"]["r2"]

    with Server(data_dir, workers=0) as started_later:
        api = started_later.client
        for query in ("", "?points=5"):
            now = [ok(api.get(f"/metrics/{id}{query}")) for id in ids]
            for name in fields:
                assert [each[name] for each in now[:2]] == [each[name] for each in right[:2]]
            assert now[2]["metrics"] == steady
            assert [each["within_folds"]["headline"] for each in now] == [True, True, False]
        assert ok(api.get(f"/models/{ids[0]}"))["warnings"] == right[0]["warnings"]
        assert f"{right[0]['metrics']['roc_auc']:.3f}" in text_of(api.get("/ui/models"))


def test_counts_from_each_folds_threshold_are_captioned_as_such(tmp_path):
    id, note = RELEASED_MODEL, "counts are at each fold's own threshold (0.425 to 0.5)"
    shutil.copytree(RELEASE / "data", tmp_path / "data")
    with Server(tmp_path / "data", workers=0) as server:
        api = server.client
        other = next(each["id"] for each in all_items(api, "/models") if each["task"] != "binary")
        paths = (f"/ui/models/{id}", f"/metrics/{id}/report", f"/ui/compare?id={id}&id={other}")
        for text in (printed(api, id), *(text_of(api.get(path)) for path in paths)):
            assert note in text
            assert "its own threshold" not in text
            assert "At the model's own threshold" not in text
        what_if = text_of(api.get(f"/metrics/{id}/report?threshold=0.3"))
        assert "each fold's own" not in what_if + printed(api, id, "--threshold", "0.3")
