from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from tests.api import ROWS, WANT_CSV, all_items, error_detail, ok, read_csv, trained


def held_out(api, model_id, *names):
    items = all_items(api, f"/metrics/{model_id}/scores", limit=128)
    assert sorted(item["row"] for item in items) == list(range(len(ROWS)))
    return [np.array([item[name] for item in items]) for name in names]


def assert_metrics(report, expected):
    assert {name: report["metrics"][name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("asked", [{}, {"beta": 2}, {"threshold": 0.2, "beta": 0.5}])
def test_a_binary_report_equals_scikit_learns_metrics(api, model_id, asked):
    rows, actual, predicted, scores = held_out(api, model_id, "row", "actual", "predicted", "score")
    assert actual.tolist() == [ROWS[row]["left"] for row in rows]
    truth = actual == "Yes"
    called = scores >= asked["threshold"] if "threshold" in asked else predicted == "Yes"
    report = ok(api.get(f"/metrics/{model_id}", params=asked))
    assert report["confusion_matrix"]["counts"] == metrics.confusion_matrix(truth, called).tolist()
    expected = {
        "accuracy": metrics.accuracy_score(truth, called),
        "precision": metrics.precision_score(truth, called),
        "recall": metrics.recall_score(truth, called),
        "f_beta": metrics.fbeta_score(truth, called, beta=asked.get("beta", 1)),
        "mcc": metrics.matthews_corrcoef(truth, called),
        "roc_auc": metrics.roc_auc_score(truth, scores),
        "average_precision": metrics.average_precision_score(truth, scores),
        "log_loss": metrics.log_loss(truth, scores),
        "brier": metrics.brier_score_loss(truth, scores),
    }
    assert_metrics(report, expected)
    assert expected["roc_auc"] > 0.8


def test_a_multiclass_report_equals_scikit_learns_metrics(api, dataset_id):
    model_id = trained(api, dataset_id=dataset_id, target="mood")
    actual, predicted, probabilities = held_out(
        api, model_id, "actual", "predicted", "probabilities"
    )
    expected = {
        "f1": metrics.f1_score(actual, predicted, average="macro"),
        "roc_auc": metrics.roc_auc_score(actual, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(actual, probabilities),
    }
    assert_metrics(ok(api.get(f"/metrics/{model_id}")), expected)
    rows = read_csv(api.get(f"/metrics/{model_id}/scores", headers=WANT_CSV))
    assert [float(row["probability_cross"]) for row in rows] == probabilities[:, 1].tolist()


def test_a_regression_report_equals_scikit_learns_metrics(api, dataset_id):
    model_id = trained(api, dataset_id=dataset_id, target="spend")
    actual, predicted = held_out(api, model_id, "actual", "predicted")
    expected = {
        "rmse": metrics.root_mean_squared_error(actual, predicted),
        "mae": metrics.mean_absolute_error(actual, predicted),
        "r2": metrics.r2_score(actual, predicted),
    }
    assert_metrics(ok(api.get(f"/metrics/{model_id}")), expected)
    what_if = api.get(f"/metrics/{model_id}?threshold=0.5")
    assert "binary" in error_detail(what_if, 422, "threshold_not_applicable")
    reply = ok(api.post("/predict", json={"model_id": model_id, "rows": ROWS[1:2]}))
    assert set(reply) == {"model_id", "predictions", "warnings"}


def test_points_thin_the_curve_and_leave_the_area(api, model_id):
    full, thin = (ok(api.get(f"/metrics/{model_id}{query}")) for query in ("", "?points=10"))
    assert len(thin["roc"]["fpr"]) <= 10 < len(full["roc"]["fpr"])
    assert thin["metrics"] == full["metrics"]


def test_the_roc_curve_is_a_drawing_of_its_own(api, model_id, dataset_id):
    reply = api.get(f"/metrics/{model_id}/roc.svg")

    assert reply.headers["content-type"] == "image/svg+xml"
    area = ok(api.get(f"/metrics/{model_id}"))["metrics"]["roc_auc"]
    assert f"{area:.3f}" in "".join(ElementTree.fromstring(reply.content).itertext())
    regression = trained(api, dataset_id=dataset_id, target="spend")
    error_detail(api.get(f"/metrics/{regression}/roc.svg"), 422, "no_roc_curve")
