"""`init_model`."""

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

import woodlot
from tests.learners.factories import make
from tests.tables import TASKS, mixed_table, numeric_table, outputs
from woodlot import InputError, WoodlotWarning

PREFIXES = ["ExtremeBoosting", "GradientBoosting"]


def booster(prefix, task, n_rounds=5, **parameters):
    suffix = "Regressor" if task == "regression" else "Classifier"
    return make(prefix + suffix, n_rounds, **parameters)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("prefix", PREFIXES)
def test_two_halves_make_the_whole_fit(prefix, task, tmp_path):
    X, y = mixed_table(task, 600)
    whole, first = booster(prefix, task, 6, max_depth=2), booster(prefix, task, 3, max_depth=2)
    expected, path = outputs(whole.fit(X, y), X), tmp_path / "first.woodlot"
    woodlot.save(first.fit(X, y), path)

    for init_model in (first, woodlot.load(path), path, str(path)):
        first.fit(X[X.columns[::-1]], y, init_model=init_model)
        assert outputs(first, X) == pytest.approx(expected, abs=1e-5)
        assert first.n_estimators_ == len(list(first.staged_predict(X))) == 6


def test_rows_that_lack_a_category_and_a_class_keep_the_first_models_codes():
    X, y = mixed_table("multiclass")
    y = np.array(["a", "b", "c"])[y]
    first, rounds = booster("ExtremeBoosting", "multiclass").fit(X, y), []
    kept = (X["shop"] != "shop 0") & (y != "a")

    model = booster("GradientBoosting", "multiclass", 2)
    model.fit(
        X[kept], y[kept], init_model=first, callbacks=lambda env: rounds.append(env.iteration)
    )

    assert (rounds, model.classes_.tolist()) == ([5, 6], ["a", "b", "c"])
    assert list(model.staged_predict_proba(X))[4] == pytest.approx(first.predict_proba(X))


def test_a_continued_blend_is_one_model(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y, _ = numeric_table("binary", 600)
    blend = woodlot.AutoClassifier(random_state=0).fit(X[:200], y[:200])
    model = woodlot.ExtremeBoostingClassifier(random_state=0)
    model.fit(X[200:], y[200:], init_model=blend)
    expected = model.predict_proba(X)

    assert model.n_estimators_ > blend.n_estimators_ + 1
    stages = list(model.staged_predict_proba(X))
    assert stages[blend.n_estimators_ - 1] == pytest.approx(blend.predict_proba(X))
    explained = model.explain(X)
    assert expit(explained.base_values + explained.values.sum(axis=1)) == pytest.approx(
        expected[:, 1]
    )
    for name in ("model.woodlot", "model.onnx"):
        woodlot.save(model, tmp_path / name)
    assert np.array_equal(woodlot.load(tmp_path / "model.woodlot").predict_proba(X), expected)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(["probabilities"], {f"x{i}": X[:, i] for i in range(5)})
    assert exported == pytest.approx(expected, abs=1e-6)


def test_a_regression_keeps_its_objective_and_refuses_another_link():
    X, y, _ = numeric_table("regression")
    objective = {"name": "tweedie", "params": {"power": 1.3}}
    first = booster("ExtremeBoosting", "regression", objective=objective).fit(X, np.exp(y))

    model = booster("ExtremeBoosting", "regression").fit(X, np.exp(y), init_model=first)

    assert model.objective_["params"] == {"power": 1.3}
    assert model.score(X, np.exp(y)) > first.score(X, np.exp(y))
    with pytest.raises(InputError, match="the link 'log'"):
        model.set_params(objective="squared").fit(X, np.exp(y), init_model=first)
    with pytest.raises(InputError, match="without an exposure"):
        first.fit(X, np.exp(y), exposure=2, init_model=first)


def assert_continues(prefix, theirs, path, X, y):
    model = booster(prefix, "binary").fit(X, y, init_model=path, eval_set=(X[:99], y[:99]))
    expected, before = model.predict_proba(X), theirs.predict_proba(X)

    assert list(model.staged_predict_proba(X))[2] == pytest.approx(before, abs=1e-6)
    assert log_loss(y, expected) < 0.9 * log_loss(y, before)
    assert model.best_score == pytest.approx(log_loss(y[:99], expected[:99]), abs=1e-6)
    assert [each.output for each in model.explain(X)] == pytest.approx(
        model.predict_raw(X) if expected.shape[1] == 2 else model.predict_raw(X).max(axis=1)
    )
    woodlot.save(model, path.with_suffix(".woodlot"))
    assert np.array_equal(woodlot.load(path.with_suffix(".woodlot")).predict_proba(X), expected)
    return model


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_lightgbms_model_is_continued_with_its_categories(prefix, task, tmp_path):
    X, y = mixed_table(task)
    X = X.astype({"shop": "category", "plan": "category"})
    theirs = lightgbm.LGBMClassifier(n_estimators=3, min_data_per_group=5, verbose=-1).fit(X, y)
    theirs.booster_.save_model(tmp_path / "model.txt")
    assert_continues(prefix, theirs, tmp_path / "model.txt", X, y)


@pytest.mark.filterwarnings("ignore:.*codes:woodlot.WoodlotWarning")
@pytest.mark.parametrize("prefix", PREFIXES)
def test_xgboosts_model_is_continued_with_its_codes_and_its_marker_for_missing(prefix, tmp_path):
    X, y, _ = numeric_table("binary")
    X[:, 4] = np.arange(300) % 9 * 3
    X[(y == 1) & (np.arange(300) % 2 == 0), 1] = -999
    types = {"feature_types": [*"qqqqc"], "enable_categorical": True}
    theirs = xgboost.XGBClassifier(n_estimators=3, missing=-999, **types).fit(X, y)
    theirs.save_model(tmp_path / "model.json")
    woodlot.save(woodlot.load(tmp_path / "model.json", missing=-999), tmp_path / "first.model")

    model = assert_continues(prefix, theirs, tmp_path / "first.model", X, y)

    with pytest.raises(InputError, match="needs dense rows"):
        model.predict(sparse.csr_array(X))


X, Y = mixed_table("binary", 100)


@pytest.fixture(scope="module")
def first():
    return booster("ExtremeBoosting", "binary").fit(X, Y)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (X.drop(columns="plan"), Y, "has the columns 'plan', which X lacks"),
        (X.assign(age=1), Y, "lacks the columns 'age'"),
        (X.assign(plan="gold"), Y, "new category, and column 'plan' holds 'gold'"),
        (X, Y + 1, "other classes than y"),
        (np.zeros((100, 4)), Y, "data frame"),
        (np.zeros((100, 3)), Y, "has 4 columns"),
    ],
)
def test_rows_that_do_not_line_up_are_refused(first, rows, labels, message):
    with pytest.raises(InputError, match=message):
        booster("ExtremeBoosting", "binary").fit(rows, labels, init_model=first)


def test_a_model_that_cannot_be_continued_is_refused(first):
    forest = make("RandomForestClassifier", 2).fit(X, Y)
    for model, init_model, message in [
        (make("ExtremeBoostingClassifier"), forest, "is not a boosted model"),
        (make("ExtremeBoostingClassifier"), object(), "save_model"),
        (make("ExtremeBoostingClassifier", base_score=0.5), first, "set only one"),
        (make("GradientBoostingRegressor"), first, "is a binary model"),
        (woodlot.AutoClassifier(), first, "takes no init_model"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(X, Y, init_model=init_model)


def test_a_threshold_is_not_dropped_in_silence(first, tmp_path):
    woodlot.save(first, tmp_path / "model", threshold=0.2)
    with pytest.warns(WoodlotWarning, match="threshold"):
        booster("ExtremeBoosting", "binary").fit(X, Y, init_model=tmp_path / "model")
