"""What holds for every learner."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

import woodlot
from tests.learners.factories import NAMES, make
from tests.tables import mixed_table, numeric_table, outputs
from woodlot import InputError, WoodlotWarning


@pytest.fixture(params=NAMES)
def learner(request):
    return make(request.param)


@pytest.fixture(params=[name for name in NAMES if name.endswith("Classifier")])
def classifier(request):
    return make(request.param)


def tasks_of(learner):
    return ["binary", "multiclass"] if is_classifier(learner) else ["regression"]


def reloaded(learner, folder):
    woodlot.save(learner, folder / "model.woodlot")
    return woodlot.load(folder / "model.woodlot")


def test_learns_from_missing_values_and_categories_and_survives_a_reload(learner, tmp_path):
    for task in tasks_of(learner):
        frame, y = mixed_table(task, 700)
        train, test = frame[:400], frame[400:]
        learner.fit(train, y[:400])
        assert learner.score(test, y[400:]) > 0.7
        assert learner.feature_importances_.sum() == pytest.approx(1)
        assert set(np.argsort(learner.feature_importances_)[2:]) == {0, 2}
        expected = outputs(learner, test)
        assert np.array_equal(outputs(reloaded(learner, tmp_path), test), expected)
        assert np.array_equal(outputs(learner, test[test.columns[::-1]]), expected)
        assert np.allclose(outputs(learner, test[7:8]), expected[7:8], rtol=1e-12, atol=1e-15)
        if task != "regression":
            assert np.allclose(expected.sum(axis=1), 1)
            assert expected.min() >= 0


@pytest.mark.parametrize("labels", [[False, True], ["no", "yes"], [3, 7]], ids=str)
def test_labels_keep_their_type(classifier, labels, tmp_path):
    X, y = np.repeat([[0.0], [1.0]], 30, axis=0), np.repeat(labels, 30)
    for model in (classifier.fit(X, y), reloaded(classifier, tmp_path)):
        predictions = model.predict(np.array([[0.0], [1.0]])).tolist()
        assert predictions == labels
        assert type(predictions[0]) is type(labels[0])


def test_sparse_and_dense_input_give_the_same_model(classifier):
    X = np.eye(4)[np.arange(80) % 4]
    dense = classifier.fit(X, X[:, 0]).predict_proba(X)
    one_hot = sparse.csr_array(X)
    assert np.array_equal(classifier.fit(one_hot, X[:, 0]).predict_proba(one_hot), dense)


def test_a_sparse_table_too_large_to_densify_is_refused():
    with pytest.raises(woodlot.InputError, match=r"would take 7.5 GB; use extreme boosting"):
        woodlot.RandomForestClassifier().fit(sparse.csr_array((1000, 10**6)), np.arange(1000) % 2)


def test_values_that_float32_cannot_tell_apart(classifier, tmp_path):
    X, y = np.tile(1_800_000_000 + 10.0 * np.arange(4), 10)[:, None], [0, 0, 1, 1] * 10
    for model in (classifier.fit(X, y), reloaded(classifier, tmp_path)):
        assert model.predict(X).tolist() == y


def test_one_seed_gives_one_model_on_any_number_of_threads(learner, tmp_path):
    frame, y = mixed_table(tasks_of(learner)[-1], 200)
    frame["twin"] = frame["amount"]
    archives = set()
    for n_jobs in (1, 3, 7):
        woodlot.save(clone(learner).set_params(n_jobs=n_jobs).fit(frame, y), tmp_path / "model")
        archives.add((tmp_path / "model").read_bytes())
    assert len(archives) == 1


def test_weights_decide_between_rows_that_disagree(learner):
    X, y = np.tile([[0.0], [1.0]], (60, 1)), np.tile([0, 1, 1, 0], 30)
    weights = np.tile([20.0, 20.0, 1.0, 1.0], 30)
    assert learner.fit(X, y, weights).predict([[0.0], [1.0]]).round().tolist() == [0, 1]
    assert learner.fit(X, y, weights[::-1]).predict([[0.0], [1.0]]).round().tolist() == [1, 0]


def test_rows_of_zero_weight_have_no_effect(learner):
    X, y, _ = numeric_table(tasks_of(learner)[0], 120)
    weights = (np.arange(120) % 3 > 0).astype(float)
    flipped = np.where(weights > 0, y, 1 - y)
    expected = outputs(clone(learner).fit(X, y, weights), X)
    assert np.allclose(outputs(learner.fit(X, flipped, weights), X), expected)


@pytest.mark.parametrize("n_rows", [2, 3, 7])
def test_tiny_constant_and_empty_columns(learner, n_rows):
    X = np.column_stack([np.arange(n_rows), np.ones(n_rows), np.full(n_rows, np.nan)])
    assert np.isfinite(outputs(learner.fit(X, np.arange(n_rows) % 2), X)).all()


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("Regressor")])
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e15, 0), (1, 1e10)])
def test_the_targets_unit_does_not_matter(name, scale, offset):
    X, y, _ = numeric_table("regression", 400)
    expected = make(name).fit(X[:200], y[:200]).score(X[200:], y[200:])
    y = y * scale + offset
    assert make(name).fit(X[:200], y[:200]).score(X[200:], y[200:]) == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize("prefix", ["DecisionTree", "RandomForest", "ExtremeBoosting", "Auto"])
@pytest.mark.parametrize("n_positives", [20, 80])
def test_unseen_categories_and_new_missing_values_follow_the_heavier_child(prefix, n_positives):
    y = (np.arange(100) < n_positives).astype(int)
    plans = pd.DataFrame({"plan": np.where(y, None, np.tile(["basic", "pro"], 50))})
    pulses = pd.DataFrame({"pulse": 60.0 + 40 * y})
    for table, row in ((plans, {"plan": ["trial"]}), (pulses, {"pulse": [np.nan]})):
        model = make(f"{prefix}Classifier").fit(table, y)
        assert model.score(table, y) == 1
        with pytest.warns(WoodlotWarning, match=next(iter(row))):
            assert model.predict(pd.DataFrame(row)).tolist() == [int(n_positives > 50)]


@pytest.mark.parametrize("prefix", ["DecisionTree", "RandomForest", "ExtremeBoosting"])
@pytest.mark.parametrize("n_shops", [255, 256, 257, 4000])
def test_many_categories_train_in_little_memory(prefix, n_shops):
    shops = np.append(np.arange(n_shops), np.arange(4000) % 200)
    frame = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]})
    y = (shops < 200) & (shops % 2 == 0)
    model = make(f"{prefix}Classifier", n_jobs=2)
    assert model.fit(frame, y).score(frame, y) == 1
    tracemalloc.start()  # This sees every array, because kernels do not allocate.
    model.fit(frame, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 16 << 20  # Half of what 4,000 one-hot columns of single bytes would take.


def test_works_in_a_grid_search():
    frame, y = mixed_table("binary")
    grid = {"max_depth": np.array([1, 5])}
    search = GridSearchCV(make("RandomForestClassifier"), grid, scoring="neg_brier_score", cv=3)
    assert search.fit(frame, y).best_params_ == {"max_depth": 5}


def test_class_weights_are_row_weights_by_label():
    X, y, _ = numeric_table("binary")
    labels = np.array(["ok", "fraud"])[y]
    expected = make("DecisionTreeClassifier", max_depth=3).fit(X, labels, 1.0 + 4 * y)
    tree = make("DecisionTreeClassifier", max_depth=3, class_weight={"fraud": np.int64(5)})
    assert np.array_equal(tree.fit(X, labels).predict_proba(X), expected.predict_proba(X))
    balanced = make("DecisionTreeClassifier", class_weight="balanced").fit(0 * X, labels)
    assert balanced.predict_proba(X[:1])[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"criterion": "gine"}, "one of 'gini', 'entropy', 'log_loss'"),
        ({"max_depth": 0}, "at least 1"),
        ({"max_features": 9}, "there are 5 features"),
        ({"class_weight": {"nobody": 2}}, "nobody"),
    ],
)
def test_a_wrong_parameter_is_explained(parameters, message):
    X, y, _ = numeric_table("binary")
    with pytest.raises(InputError, match=message):
        make("RandomForestClassifier", **parameters).fit(X, y)
