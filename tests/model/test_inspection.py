"""A loaded `Model` in scikit-learn's tools, `explain` for shap, and the options of `save`."""

import copy
import io
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.metrics import RocCurveDisplay, get_scorer

import woodlot
from tests.learners.factories import make
from tests.tables import TASKS, mixed_table, numeric_table
from woodlot import InputError, WoodlotWarning


@pytest.fixture(scope="module", params=TASKS)
def case(request, tmp_path_factory):
    task, path = request.param, tmp_path_factory.mktemp("models") / "model.woodlot"
    X, y = mixed_table(task, 120)
    if task != "regression":
        y = np.array(["low", "mid", "top"])[y]
    name = "ExtremeBoostingRegressor" if task == "regression" else "ExtremeBoostingClassifier"
    estimator = make(name, 5).fit(X, y)
    woodlot.save(estimator, path)
    return SimpleNamespace(task=task, X=X, y=y, estimator=estimator, model=woodlot.load(path))


def test_scikit_learns_tools_see_the_model_as_they_see_its_estimator(case):
    X, y = case.X, case.y
    scorers = ["r2"] if case.task == "regression" else ["roc_auc_ovr", "f1_macro", "neg_log_loss"]

    def results(model):
        yield permutation_importance(model, X, y, n_repeats=2, random_state=0).importances
        yield partial_dependence(model, X, ["amount"], grid_resolution=4).average
        yield partial_dependence(model, X, ["shop"], categorical_features=["shop"]).average
        yield from (get_scorer(name)(model, X, y) for name in scorers)
        yield model.predict_raw(X)
        target = "top" if case.task == "multiclass" else None
        yield (
            PartialDependenceDisplay.from_estimator(
                model, X, ["amount"], target=target, grid_resolution=4, ax=Figure().subplots()
            )
            .pd_results[0]
            .average
        )
        if case.task == "binary":
            yield RocCurveDisplay.from_estimator(model, X, y, ax=Figure().subplots()).roc_auc

    for ours, expected in zip(
        results(pickle.loads(pickle.dumps(case.model))), results(case.estimator), strict=True
    ):
        assert ours == pytest.approx(expected)
    with pytest.raises(InputError, match="init_model"):
        case.model.fit(X, y)


def test_an_estimator_explains_as_its_model_does_and_the_arrays_add_up(case):
    explained = case.estimator.explain(case.X)

    assert explained == case.model.explain(case.X) == copy.deepcopy(explained)
    totals = explained.base_values + explained.values.sum(axis=1)
    assert totals == pytest.approx(case.estimator.predict_raw(case.X))
    assert explained.feature_names == list(case.X.columns)


def test_shap_is_given_each_cell_with_its_contribution(case, monkeypatch):
    def record(values, base_values, data, display_data, **names):
        return SimpleNamespace(values=values, data=data, **names)

    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=record))
    explained = case.model.explain(case.X[case.X.columns[::-1]])

    plotted = explained.to_shap(explained[0].label)

    assert (
        dict(zip(plotted.feature_names, plotted.values[0], strict=True))
        == explained[0].contributions
    )
    assert plotted.data[:, 0].tolist() == case.X["amount"].tolist()
    assert plotted.data[:, 3].tolist() == case.X["plan"].fillna("missing").tolist()


def test_explain_takes_sparse_rows_and_a_background():
    X, y, _ = numeric_table("regression", 60)
    booster = make("ExtremeBoostingRegressor", 3).fit(sparse.csr_array(X), y)
    assert booster.explain(sparse.csr_array(X)) == booster.explain(X)

    median = make("AdaBoostRegressor", 3).fit(X, y)
    with pytest.warns(WoodlotWarning, match="estimates"):
        explained = median.explain(X[:2], background=X)
    assert [each.output for each in explained] == pytest.approx(median.predict(X[:2]))


def test_save_takes_a_threshold_and_a_file_object(case):
    file = io.BytesIO()
    if case.task != "binary":
        with pytest.raises(InputError, match="needs a binary model"):
            woodlot.save(case.model, file, threshold=0.2)
        return
    woodlot.save(case.estimator, file, threshold=0.2)
    file.seek(0)
    model = woodlot.load(file)

    is_positive = case.estimator.predict_proba(case.X)[:, 1] >= 0.2
    assert np.array_equal(model.predict(case.X) == "mid", is_positive)
    assert model.threshold == 0.2
    assert (model.predict(case.X) != case.model.predict(case.X)).any()
    with pytest.raises(InputError, match="from 0 to 1"):
        woodlot.save(model, file, threshold=20)


def test_a_file_objects_format_follows_its_name_or_is_given(case, tmp_path):
    woodlot.save(case.model, tmp_path / "expected.onnx")
    with (tmp_path / "named.onnx").open("wb") as named:
        woodlot.save(case.model, named)
    woodlot.save(case.model, unnamed := io.BytesIO(), format="onnx")

    expected = (tmp_path / "expected.onnx").read_bytes()
    assert (tmp_path / "named.onnx").read_bytes() == unnamed.getvalue() == expected
    with pytest.raises(InputError, match="opened with 'wb'"):
        woodlot.save(case.model, io.StringIO())
