"""Tiny tables with obvious right answers, followed from upload to prediction after a reload."""

import re
from xml.etree import ElementTree

import pytest

from tests.api import WANT_CSV, as_csv, ok, read_csv, trained

EXACT = {"target": "y", "features": ["x"], "algorithm": "decision_tree", "params": {}}


def trained_and_reloaded(api, values, labels, **fields):
    rows = [{"x": value, "y": label} for value, label in zip(values, labels, strict=True)]
    model_id = trained(api, rows=rows, **EXACT | fields)
    archive = api.get(f"/models/{model_id}/download").content
    return model_id, ok(api.post("/models", content=archive), 201)["id"]


def predict(api, model_id, values):
    body = {"model_id": model_id, "rows": [{"x": value} for value in values]}
    return ok(api.post("/predict", json=body))


@pytest.mark.parametrize("pair", [[0, 1], [False, True], ["no", "yes"], [3, 7]], ids=str)
def test_close_timestamps_stay_apart_and_labels_keep_their_type(api, pair):
    stamps = [1_800_000_000 + step for step in (0, 10, 20, 30)]
    labels = [pair[0], pair[0], pair[1], pair[1]]
    for model_id in trained_and_reloaded(api, stamps, labels):
        assert repr(predict(api, model_id, stamps)["predictions"]) == repr(labels)


def test_a_row_scores_the_same_alone_and_in_a_batch(api):
    fruits, labels = ["fig", "kiwi", "plum"] * 4, [0, 0, 1] * 3 + [0, 1, 0]
    for model_id in trained_and_reloaded(api, fruits, labels):
        assert predict(api, model_id, ["plum"])["scores"] == [0.75]
        assert predict(api, model_id, ["plum", "kiwi", "fig"])["scores"] == [0.75, 0.25, 0]


def test_one_positive_class_serves_the_model_the_report_and_the_scores(api):
    models = trained_and_reloaded(api, range(30), ["fraud"] * 10 + ["ok"] * 20, algorithm="linear")
    report = ok(api.get(f"/metrics/{models[0]}"))
    assert (report["positive_class"], report["metrics"]["roc_auc"]) == ("fraud", 1)
    for model_id in models:
        reply = predict(api, model_id, [0, 29])
        assert reply["positive_class"] == "fraud"
        assert reply["scores"][0] > 0.5 > reply["scores"][1]


@pytest.mark.parametrize("name", ["mass [kg]", 'a,"b"', "größe", "<b>x</b>", "=1+1"])
def test_an_awkward_name_is_exact_in_json_and_text_everywhere_else(api, name):
    rows = [{name: value, "y": int(value > 3)} for value in range(8)]
    dataset = ok(api.post("/datasets", params={"name": name}, content=as_csv(rows)), 201)
    assert (dataset["name"], dataset["columns"][0]["name"]) == (name, name)
    model_id = trained(api, dataset_id=dataset["id"], **EXACT | {"features": [name]})
    assert list(ok(api.get(f"/models/{model_id}"))["importances"]) == [name]
    drawing = ElementTree.fromstring(api.get(f"/models/{model_id}/trees/0?format=svg").text)
    assert any(name in text for text in drawing.itertext())

    body = {"model_id": model_id, "rows": rows, "keep": [name]}
    assert ok(api.post("/predict", json=body))["kept"] == [{name: value} for value in range(8)]
    download = api.get(f"/datasets/{dataset['id']}/download")
    assert re.fullmatch(r'attachment; filename="[\w.]+"', download.headers["content-disposition"])
    for reply in (download, api.post("/predict", json=body, headers=WANT_CSV)):
        assert next(iter(read_csv(reply)[0])) == name.replace("=", "'=")
        assert ok(api.post("/datasets", content=reply.content), 201)["columns"][0]["name"] == name
