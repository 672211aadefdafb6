"""`auto`, and extreme boosting that chooses its own number of rounds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import woodlot
from tests.learners.boosting.blends import data_for
from tests.learners.factories import with_row_numbers
from tests.tables import TASKS, mixed_table, outputs
from woodlot import AutoClassifier, AutoRegressor, ExtremeBoostingRegressor
from woodlot.base.context import FitContext
from woodlot.learners.boosting import auto as auto_module
from woodlot.learners.boosting import inner_folds, members
from woodlot.learners.boosting.generated import OPERATIONS, choose_formulas
from woodlot.learners.boosting.rounds import boost
from woodlot.model import archive
from woodlot.objectives.classification import BinaryLogLoss

DIVISION = [operation.symbol for operation in OPERATIONS].index("/")


def auto(task, **parameters):
    return (AutoRegressor if task == "regression" else AutoClassifier)(random_state=0, **parameters)


def weights_of(learner):
    return {choice["name"]: choice["weight"] for choice in learner.choices_}


def boosted_part(learner):
    return getattr(learner._predictor, "boosted", learner._predictor)


def uniform(n_rows, n_features, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (n_rows, n_features))


@pytest.mark.parametrize("task", TASKS)
def test_the_choices_describe_the_model_and_are_saved_with_it(task, tmp_path):
    frame, y = mixed_table(task, 400)
    learner = auto(task).fit(frame, y)
    kept = {each["name"]: each for each in learner.choices_ if each["weight"]}
    if forest := kept.pop("forest", None):
        assert len(learner._predictor.forest.trees) == forest["n_estimators"]
    model, kept = boosted_part(learner), kept.values()
    assert sum(weights_of(learner).values()) == pytest.approx(1)
    assert len(model.trees) == sum(each["n_estimators"] for each in kept)
    assert model.trees.values.shape[1] == len(model.base)
    assert model.trees.depths().max() <= max(each["max_depth"] for each in kept)
    woodlot.save(learner, tmp_path / "model")
    assert archive.from_bytes((tmp_path / "model").read_bytes()).choices == learner.choices_


def test_the_weight_goes_to_the_members_that_suit_the_table():
    X, noise = uniform(1500, 4), uniform(1500, 1, seed=1)[:, 0]
    additive = auto("regression").fit(X, X.sum(axis=1) + noise)
    interacting = auto("regression").fit(X, np.sign(X[:, :3]).prod(axis=1) + noise)
    assert weights_of(additive)["additive"] > 0.5
    assert list(weights_of(additive)) == ["medium", "shallow", "additive"]
    assert weights_of(interacting)["shallow"] == 0


def test_noise_is_not_learnt():
    X, y = uniform(600, 10), np.arange(600) % 5 == 0
    learner = auto("binary").fit(X, y)
    best = log_loss(y, np.full(600, 0.2))
    assert log_loss(y, learner.predict_proba(uniform(600, 10, seed=1))) < 1.02 * best


def test_many_categories_of_noise_do_not_crowd_out_a_signal():
    def table(seed):
        random = np.random.default_rng(seed)
        noise = {f"noise{at}": pd.Categorical(random.integers(60, size=2000)) for at in range(3)}
        frame = pd.DataFrame(noise | {"x": random.normal(size=2000)})
        return frame, random.random(2000) < expit(np.sin(3 * frame["x"]))

    learner = woodlot.ExtremeBoostingClassifier(random_state=0).fit(*table(0))
    plain = woodlot.ExtremeBoostingClassifier(random_state=0, early_stopping_rounds=20)
    frame, y = table(1)
    ours, theirs = (log_loss(y, outputs(m, frame)) for m in (learner, plain.fit(*table(0))))
    assert ours < 0.98 * theirs


@pytest.mark.parametrize("tree_method", ["hist", "approx", "exact"])
def test_a_thousand_categories_are_all_told_apart(tree_method):
    random = np.random.default_rng(0)
    shops, effects = random.integers(1000, size=12_000), random.normal(size=1000)
    frame = pd.DataFrame({"shop": pd.Categorical(shops), "x": random.normal(size=len(shops))})
    y = effects[shops] + frame["x"] / 2
    settings = {"n_estimators": 40, "learning_rate": 0.3, "monotone_constraints": {"x": 1}}

    learner = ExtremeBoostingRegressor(tree_method=tree_method, **settings)
    assert learner.fit(frame[:10_000], y[:10_000]).score(frame[10_000:], y[10_000:]) > 0.9


def test_an_offset_in_the_targets_does_not_move_the_weights():
    X = uniform(400, 3)
    y = X[:, 0] + uniform(400, 1, seed=1)[:, 0] / 10  # Without noise, boosting never stops early.
    near, far = (auto("regression").fit(X, offset + y) for offset in (0, 1e9))
    assert weights_of(far) == pytest.approx(weights_of(near), abs=0.05)


def test_a_refit_that_is_cut_short_is_replaced_by_a_folds_model(monkeypatch):
    def one_round_without_held_out_rows(runs, context, patience=None):
        is_refit = not len(runs[0].validation_losses)
        return boost(runs, replace(context, deadline=0) if is_refit else context, patience)

    monkeypatch.setattr(members, "boost", one_round_without_held_out_rows)
    monkeypatch.setattr(members, "MAX_ROUNDS", 100)
    X = uniform(600, 2)
    with pytest.warns(UserWarning, match="time limit"):
        learner = auto("regression").fit(X[:400], X[:400].sum(axis=1))

    assert learner.score(X[400:], X[400:].sum(axis=1)) > 0.95
    rounds = [choice["n_estimators"] for choice in learner.choices_ if choice["weight"]]
    assert sum(rounds) == len(boosted_part(learner).trees)


def test_the_scale_of_targets_and_weights_does_not_matter():
    frame, y = mixed_table("regression", 300)
    usual = auto("regression").fit(frame, y).predict(frame)
    scaled = auto("regression").fit(frame, y * 2**20, np.full(300, 2.0**-12)).predict(frame)
    assert scaled / 2**20 == pytest.approx(usual)


def test_out_of_time_it_keeps_the_first_preset_and_says_so():
    frame, y = mixed_table("binary", 300)
    with pytest.warns(UserWarning, match="time limit"):
        learner = auto("binary", time_limit=1e-9).fit(frame, y)
    assert [(each["weight"], each["n_estimators"]) for each in learner.choices_] == [(1, 1)]
    assert len(learner._predictor.trees) == 1


@pytest.mark.parametrize(
    ("large_rows", "structure", "sizes"),
    [
        (400, {}, [300] * 4 + [400]),
        (400, {"groups": np.zeros(400, int)}, [300] * 4 + [400]),
        (399, {}, [360]),
        (399, {"times": np.arange(400)}, [360, 400]),
        (399, {"groups": np.arange(400) // 10}, [360]),
        (399, {"groups": np.arange(400) // 100}, [300, 400]),
    ],
)
def test_rows_are_held_out_before_they_are_resampled(monkeypatch, large_rows, structure, sizes):
    monkeypatch.setattr(inner_folds, "LARGE_ROWS", large_rows)
    seen = []
    data = replace(with_row_numbers(400), resampler=lambda rows: seen.append(rows.n_rows) or rows)
    auto("binary")._fit_encoded(replace(data, **structure), FitContext())
    assert seen == sizes


def test_a_large_table_gets_the_model_that_was_tried(monkeypatch):
    monkeypatch.setattr(inner_folds, "LARGE_ROWS", 1000)
    monkeypatch.setattr(auto_module, "LARGE_ROWS", 1000)
    X = uniform(4000, 3)
    learner = auto("regression").fit(X[:3000], X[:3000].prod(axis=1))
    assert len(learner.choices_) == 2
    assert learner.score(X[3000:], X[3000:].prod(axis=1)) > 0.9


def test_extreme_boosting_keeps_the_settings_that_it_is_given():
    X = uniform(500, 3)
    y = np.sin(4 * X[:, 0]) + X[:, 1] + uniform(500, 1, seed=1)[:, 0]
    given = {"learning_rate": 0.4, "max_depth": 2, "monotone_constraints": [1, 0, 0]}
    learner = ExtremeBoostingRegressor(random_state=0, **given).fit(X, y)
    [choice] = learner.choices_
    assert (choice["learning_rate"], learner._predictor.trees.depths().max()) == (0.4, 2)
    assert choice["n_estimators"] == learner.best_iteration_ + 1 < 100
    rising = np.column_stack([np.linspace(-1, 1, 200), np.zeros((200, 2))])
    assert (np.diff(learner.predict(rising)) >= 0).all()
    assert learner.set_params(n_estimators=3).fit(X, y).choices_ is None


def test_a_ratio_is_found():
    X = np.exp(3 * uniform(1600, 4))
    y = np.sin(3 * np.log(X[:, 0] / X[:, 2])) + uniform(1600, 1, seed=1)[:, 0] / 5
    y += np.log(X[:, 0] / X[:, 2]) / 3
    learner = auto("regression", objective="squared").fit(X[:600], y[:600])
    ratios = [{left, right} for at, left, right in learner._predictor.formulas if at == DIVISION]
    assert {0, 2} in ratios
    assert learner.score(X[600:], y[600:]) > 0.93
    assert learner.feature_importances_[[0, 2]].sum() > 0.9


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_wide_table_of_noise_gets_no_optional_member(task):
    X, y = uniform(120, 150), np.int64(np.arange(120) % 3 == 0)
    learner = auto(task).fit(X, y)
    assert not any(weights_of(learner).get(name) for name in ("forest", "kernel", "deep"))
    on_new_rows = outputs(learner, uniform(500, 150, seed=1)).reshape(500, -1)[:, -1]
    assert np.square(on_new_rows - 1 / 3).mean() < 0.03 * y.var()


def test_no_feature_is_generated_from_a_texts_features():
    data = data_for("binary")[0]
    data = replace(data, features=replace(data.features, text_spans=(slice(0, 1),)))
    formulas = choose_formulas(BinaryLogLoss(), data, np.ones(6), None, seed=0)
    assert set(formulas[:, 1:].flat) == {1, 2, 4}
