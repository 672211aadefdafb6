"""`woodlot.save` as ONNX: labels, metadata, refusals and the manual's example."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import woodlot
from tests.explain.models import fitted
from tests.model.onnx_runtime import Runtime
from tests.test_manual import ROOT, examples
from woodlot.trees.format import Trees

X = np.arange(6.0)[:, None]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "labels", [[False, True], [3, 2**60 + 1], [1.0, 2.0], ["nein", "はい"], ["007", "1", "true"]]
)
def test_an_estimators_labels_keep_their_type(labels, path):
    y = labels * (len(X) // len(labels))
    woodlot.save(woodlot.DecisionTreeClassifier().fit(X, y), path)

    predicted = Runtime(path.read_bytes()).run([{"x0": x} for x in X[:, 0]])["prediction"].tolist()

    assert repr(predicted) == repr(y)


def test_the_metadata_describes_the_inputs_and_the_decision(path):
    model = fitted(woodlot.DecisionTreeClassifier(), "binary", columns=["plan", "joined"])
    woodlot.save(woodlot.Model(replace(model, threshold=0.1 + 0.2)), path)

    assert Runtime(path.read_bytes()).metadata == {
        "target": "churn",
        "task": "binary",
        "classes": ["gone", "stayed"],
        "positive_class": "gone",
        "threshold": 0.1 + 0.2,
        "inputs": [
            {"name": "plan", "column": "plan", "type": "category"},
            {"name": "joined", "column": "joined", "type": "datetime"},
        ],
    }


def refusal(model, path):
    with pytest.raises(woodlot.InputError) as raised:
        woodlot.save(woodlot.Model(model), path)
    assert raised.value.code == "not_exportable"
    assert not path.exists()
    return raised.value.message


@pytest.mark.parametrize("classes", [[1, "one"], [1, 2**64 + 1], [0.5, 2**53 + 1]])
def test_labels_that_fit_no_tensor_are_refused(classes, path):
    model = fitted(woodlot.DecisionTreeClassifier(), "binary")
    model.target.classes = classes

    assert "labels" in refusal(model, path)


def test_a_model_past_two_gigabytes_is_refused_before_it_is_built(path):
    model = fitted(woodlot.DecisionTreeRegressor(min_samples_split=1000), "regression")
    leaf = model.predictor.trees
    parts = (leaf.sizes, leaf.nodes, leaf.values)
    many = Trees(*(np.broadcast_to(p, (40_000_000, *p.shape[1:])) for p in parts), leaf.categories)

    assert "2 GB" in refusal(replace(model, predictor=replace(model.predictor, trees=many)), path)


def test_the_suffix_chooses_the_format_in_any_case(tmp_path):
    tree = woodlot.DecisionTreeRegressor().fit(X, X[:, 0])
    for name in ("model.ONNX", "model.onnx.zip"):
        woodlot.save(tree, tmp_path / name)

    assert Runtime((tmp_path / "model.ONNX").read_bytes()).metadata["task"] == "regression"
    assert woodlot.load(tmp_path / "model.onnx.zip").predict(X).tolist() == X[:, 0].tolist()


def test_onnx_is_not_imported_until_it_is_needed():
    script = "import sys, woodlot_service.models.routes; sys.exit('onnx' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/serving.md").read_text(encoding="utf-8")
    (code,) = examples("python", page)
    Path("example.py").write_text(code)

    names = runpy.run_path("example.py")

    forest, customers = names["forest"], names["customers"]
    assert names["prediction"].tolist() == forest.predict(customers).tolist()
    assert names["probabilities"].tolist() == forest.predict_proba(customers).tolist()
