"""`eval_set`, `eval_metric`, and raw and staged predictions."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import metrics

import woodlot
from tests.learners.factories import make
from tests.tables import TASKS, mixed_table, numeric_table, outputs
from woodlot import InputError, WoodlotWarning

PATIENCE = {"ExtremeBoosting": "early_stopping_rounds", "GradientBoosting": "n_iter_no_change"}


def booster(prefix, task, **parameters):
    kind = getattr(woodlot, prefix + ("Regressor" if task == "regression" else "Classifier"))
    return kind(random_state=0, **parameters)


def halves(task):
    frame, y = mixed_table(task, 500)
    y = y if task == "regression" else np.array(["low", "mid", "top"])[y]
    return (frame[:300], y[:300]), (frame[300:], y[300:])


def loss(task, y, predicted, weights=None):
    function = metrics.root_mean_squared_error if task == "regression" else metrics.log_loss
    return function(y, predicted, sample_weight=weights)


def stages(model, X):
    return list(getattr(model, "staged_predict_proba", model.staged_predict)(X))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("prefix", PATIENCE)
def test_the_history_is_each_stages_loss_and_the_model_is_unchanged(prefix, task):
    train, held = halves(task)
    weights = np.linspace(0, 2, 200)
    plain = booster(prefix, task, n_estimators=12).fit(*train)

    model = booster(prefix, task, n_estimators=12)
    model.fit(*train, eval_set=[train, held], eval_sample_weight=[None, weights])

    assert np.array_equal(outputs(model, held[0]), outputs(plain, held[0]))
    assert list(model.evals_result_) == ["training", "valid_1"]
    (history,) = model.evals_result_["valid_1"].values()
    assert history == pytest.approx(
        [loss(task, held[1], s, weights) for s in stages(model, held[0])]
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("prefix", PATIENCE)
def test_early_stopping_follows_the_last_set_and_holds_out_no_rows(prefix, task):
    train, held = halves(task)
    model = booster(prefix, task, n_estimators=300, learning_rate=0.6, **{PATIENCE[prefix]: 4})
    model.fit(*train, eval_set=[train, held])

    (history,) = model.evals_result_["valid_1"].values()
    assert model.best_iteration_ == np.argmin(history) == len(history) - 5
    assert (
        model.best_score
        == min(history)
        == pytest.approx(loss(task, held[1], outputs(model, held[0])))
    )
    on_all_rows = booster(prefix, task, n_estimators=model.n_estimators_, learning_rate=0.6)
    assert np.array_equal(outputs(model, held[0]), outputs(on_all_rows.fit(*train), held[0]))


def test_it_stops_where_xgboost_does_and_answers_to_its_names():
    X, y, _ = numeric_table("binary", 500)
    X = X.round(1)
    settings = {"n_estimators": 200, "learning_rate": 0.5, "max_depth": 2, "base_score": 0.5}
    settings |= {"early_stopping_rounds": 5}
    sets = [(X[300:], y[300:])]
    theirs = xgboost.XGBClassifier(**settings).fit(X[:300], y[:300], eval_set=sets, verbose=False)

    ours = woodlot.ExtremeBoostingClassifier(**settings)
    ours.fit(X[:300], y[:300], eval_set=sets, verbose=False)

    assert ours.best_iteration == theirs.best_iteration
    ours, theirs = (each.evals_result()["validation_0"]["logloss"] for each in (ours, theirs))
    # A held-out value between two training values may fall on either side of a threshold.
    assert ours == pytest.approx(theirs, abs=0.01)


def test_named_metrics_match_scikit_learn_and_the_last_one_stops():
    train, (X, y) = halves("binary")

    def custom(actual, predicted):
        return "custom", np.abs(actual - predicted).mean(), False

    model = booster("ExtremeBoosting", "binary", early_stopping_rounds=3, learning_rate=0.5)
    model.fit(
        *train, eval_set=(X, y), eval_names="held", eval_metric=[custom, "error", "f1", "auc"]
    )

    scores, labels = model.predict_proba(X)[:, 1], model.predict(X)
    assert model.best_score_["held"] == pytest.approx(
        {
            "custom": np.abs((y == "mid") - scores).mean(),
            "error": 1 - metrics.accuracy_score(y, labels),
            "f1": metrics.f1_score(y, labels, pos_label="mid"),
            "auc": metrics.roc_auc_score(y, scores),
            "log_loss": metrics.log_loss(y, scores),
        }
    )
    assert model.best_iteration_ == np.argmax(model.evals_result_["held"]["roc_auc"])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("prefix", ["ExtremeBoosting", "Auto"])
def test_a_self_tuning_booster_chooses_its_rounds_on_the_last_set(prefix, task):
    train, (X, y) = halves(task)
    X = X.assign(shop=X["shop"].mask(X.index == 300, "new shop"))
    with pytest.warns(WoodlotWarning, match="new shop"):
        model, misled = (
            booster(prefix, task).fit(*train, eval_set=(X, labels)) for labels in (y, y[::-1])
        )
    with pytest.warns(WoodlotWarning, match="new shop"):
        predicted, last_stage = outputs(model, X), stages(model, X)[-1]

    assert misled.n_estimators_ < model.n_estimators_
    assert last_stage == pytest.approx(predicted)
    assert model.best_score == pytest.approx(loss(task, y, predicted), rel=0.01)
    with pytest.raises(InputError, match="put held-out rows last"):
        model.fit(*train, eval_set=[train])


def test_text_is_scored_by_what_the_training_rows_taught():
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    words = random.choice([f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"], (400, 8))
    texts = [f"{' '.join(row)} was {['bad', 'fine'][at]}" for row, at in zip(words, y, strict=True)]
    X = pd.DataFrame({"review": texts})
    model = make("ExtremeBoostingClassifier").fit(X[:300], y[:300], eval_set=(X[300:], y[300:]))

    assert model.best_score == pytest.approx(loss("binary", y[300:], model.predict_proba(X[300:])))
    assert model.best_score < 0.1
    with pytest.raises(InputError, match="has learnt from the text in 'review'"):
        model.fit(X, y, init_model=model)


def test_sparse_rows_and_lists_give_the_same_history():
    X, y, _ = numeric_table("regression", 200)
    histories = [
        make("ExtremeBoostingRegressor", 5).fit(form(X), y, eval_set=(form(X[:50]), list(y[:50])))
        for form in (np.array, sparse.csr_array, np.ndarray.tolist)
    ]
    assert histories[0].evals_result_ == histories[1].evals_result_ == histories[2].evals_result_
    assert np.allclose(stages(histories[1], sparse.csr_array(X))[-1], histories[0].predict(X))


@pytest.mark.parametrize("prefix", [*PATIENCE, "Auto"])
def test_a_log_link_with_exposures(prefix):
    X, _, years = numeric_table("regression", 400)
    y = np.random.default_rng(0).poisson(years * np.exp(X[:, 0] / 2))
    model, held = booster(prefix, "regression", objective="poisson"), (X[200:], y[200:])
    with pytest.raises(InputError, match="both exposure and eval_exposure"):
        model.fit(X[:200], y[:200], exposure=years[:200], eval_set=held)

    model.fit(
        X[:200],
        y[:200],
        exposure=years[:200],
        eval_set=held,
        eval_exposure=years[200:],
        eval_metric="mae",
    )

    totals = model.predict(held[0], exposure=years[200:])
    assert np.exp(model.predict_raw(held[0])) * years[200:] == pytest.approx(totals)
    assert model.best_score == pytest.approx(np.abs(totals - held[1]).mean(), rel=0.02)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_raw_scores_are_the_log_odds(task):
    (X, y), _ = halves(task)
    model = make("ExtremeBoostingClassifier", 5).fit(X, y)
    logs, scores = np.log(model.predict_proba(X)), model.decision_function(X)

    expected = logs[:, 1] - logs[:, 0]
    assert (scores if task == "binary" else scores[:, 1] - scores[:, 0]) == pytest.approx(expected)
    assert np.array_equal(model.predict_raw(X), scores)
    assert list(model.staged_decision_function(X))[-1] == pytest.approx(scores)


X, Y, _ = numeric_table("binary", 60)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_set": X}, "must be .X, y., or a list"),
        ({"eval_set": [(X, Y, Y)]}, "must be .X, y., or a list"),
        ({"eval_set": (X[:, :2], Y)}, r"eval_set\[0\]: X has 2 features"),
        ({"eval_set": (X, Y[:9])}, r"eval_set\[0\]: .*inconsistent"),
        ({"eval_set": [(X, Y), (X, Y + 1)]}, r"eval_set\[1\]: there is no class '?2"),
        ({"eval_set": [(X, Y), (X, 1 - Y)], "eval_sample_weight": Y}, "each of the 2 sets"),
        ({"eval_sample_weight": [Y]}, "each of the 0 sets"),
        ({"eval_metric": "auc"}, "needs an eval_set"),
        ({"eval_set": (X, Y), "eval_metric": "rmse"}, "no eval_metric 'rmse' for a binary"),
        ({"eval_set": (X, Y), "eval_metric": lambda y, scores: 1.0}, "must return .name"),
        ({"eval_set": (X, 0 * Y), "eval_metric": "auc"}, "undefined"),
    ],
)
def test_a_wrong_eval_set_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        make("ExtremeBoostingClassifier", early_stopping_rounds=2).fit(X, Y, **arguments)


def test_validation_fraction_is_not_needed_with_an_eval_set():
    model = make("GradientBoostingClassifier", 2, n_iter_no_change=1, validation_fraction=0.3)
    with pytest.warns(WoodlotWarning, match="'validation_fraction' was not needed"):
        model.fit(X, Y, eval_set=(X, Y))
