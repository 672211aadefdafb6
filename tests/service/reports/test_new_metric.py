"""One entry in the registry is all that a new metric needs, from training to the command line."""

import os
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.api import all_items, ok, trained
from tests.servers import Server, environment
from woodlot_service.cli import app

# Python runs this at start-up, so the API and the worker's child both have the metric.
SITECUSTOMIZE = """
from woodlot.evaluation.losses import MeanLoss
from woodlot.evaluation.metrics import METRICS, Metric

METRICS["overshoot"] = Metric(
    name="overshoot",
    label="Mean overestimate",
    meaning="How far too high a prediction is, on average.",
    tasks=("regression",),
    formula=MeanLoss(lambda scores: (scores.predicted - scores.actual).clip(0)),
    direction="minimize",
    format="number",
)
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    site, data_dir = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("data")
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE)
    search_path = os.pathsep.join([str(site), environment(data_dir)["PYTHONPATH"]])
    with Server(data_dir, launcher=["env", f"PYTHONPATH={search_path}"]) as server:
        yield server.client


@pytest.fixture(scope="module")
def models(api):
    request = {"target": "spend", "algorithm": "decision_tree", "params": {}, "slices": ["plan"]}
    search = {"space": {"max_depth": [1, 4]}}
    return trained(api, **request, search=search, metric="overshoot"), trained(api, **request)


def test_it_is_in_the_report_its_folds_and_its_slices(api, models):
    report = ok(api.get(f"/metrics/{models[0]}"))
    rows = all_items(api, f"/metrics/{models[0]}/scores")
    expected = np.mean([max(row["predicted"] - row["actual"], 0) for row in rows])
    low, high = report["intervals"]["overshoot"]

    assert low < report["metrics"]["overshoot"] == pytest.approx(expected)
    assert expected < high
    for part in (report["baseline"], *report["per_fold"], *report["slices"]["plan"]):
        assert part["metrics"]["overshoot"] > 0


def test_it_ranks_candidates(api, models):
    best, other = ok(api.get(f"/metrics/{models[0]}"))["leaderboard"]

    assert (best["metric"], best["score"]) == ("overshoot", best["metrics"]["overshoot"])
    assert other["difference"] == pytest.approx(other["score"] - best["score"])
    assert other["difference"] > 0


def test_the_api_describes_it(api):
    request = ok(api.get("/openapi.json"))["components"]["schemas"]["TrainBody"]
    definition = ok(api.get("/metric-definitions"))["items"][-1]

    assert "overshoot" in request["properties"]["metric"]["enum"]
    assert (definition["name"], definition["direction"]) == ("overshoot", "minimize")


def test_the_pages_and_the_command_line_show_it(api, models):
    value = ok(api.get(f"/metrics/{models[0]}"))["metrics"]["overshoot"]
    compare = "/ui/compare?id={}&id={}".format(*models)
    for path in (f"/ui/models/{models[0]}", f"/metrics/{models[0]}/report", compare):
        text = re.sub(r"<[^>]*>", " ", api.get(path).text)
        assert re.search(rf"Mean overestimate[^\d]+{value:.4g}\b", text), path

    printed = CliRunner().invoke(app, ["metrics", models[0], "--url", str(api.base_url)]).output
    assert re.search(rf"Mean overestimate +{value:.3f} ", printed)
