"""`callbacks`, and LightGBM's own."""

import lightgbm
import numpy as np
import pytest
import xgboost

import woodlot
from tests.learners.factories import make
from tests.tables import numeric_table
from woodlot import InputError

X, Y, _ = numeric_table("binary", 400)
TRAIN, HELD = (X[:250], Y[:250]), (X[250:], Y[250:])


@pytest.fixture(params=["ExtremeBoostingClassifier", "GradientBoostingClassifier"])
def model(request):
    return make(request.param, 100, learning_rate=0.8)


def test_a_callback_sees_each_round_and_can_stop_the_fit(model):
    seen = []

    def watch(env):
        seen.append((env.iteration, *env.evaluation_result_list[0]))
        if env.iteration == 6:
            env.stop()

    model.fit(*TRAIN, eval_set=HELD, callbacks=[watch, lambda env: True])

    history = model.evals_result_["valid_0"]["log_loss"]
    assert seen == [(at, "valid_0", "log_loss", history[at], False) for at in range(7)]
    stopped = model.predict_proba(X)
    assert np.array_equal(stopped, model.set_params(n_estimators=7).fit(*TRAIN).predict_proba(X))


def test_without_an_eval_set_it_sees_the_rows_that_early_stopping_holds_out():
    model, seen = (
        make("ExtremeBoostingClassifier", early_stopping_rounds=3, class_weight={1: 3}),
        [],
    )
    expected = model.fit(*TRAIN).predict_proba(X)

    model.fit(*TRAIN, callbacks=lambda env: seen.append(env.evaluation_result_list[0][2]))

    assert seen == pytest.approx(model.validation_losses_)
    assert np.array_equal(model.predict_proba(X), expected)


def test_an_exception_passes_through_unchanged(model):
    error = LookupError("pruned")

    def prune(env):
        raise error

    with pytest.raises(LookupError) as caught:
        model.fit(*TRAIN, callbacks=[prune])
    assert caught.value is error


def test_lightgbms_own_callbacks(model, capsys):
    recorded = {}
    callbacks = [
        lightgbm.early_stopping(20, first_metric_only=True),
        lightgbm.log_evaluation(2),
        lightgbm.record_evaluation(recorded),
    ]
    # The training AUC soon stays at 1, which must not stop the fit.
    model.fit(*TRAIN, eval_set=[TRAIN, HELD], eval_metric="auc", callbacks=callbacks)

    history = recorded["valid_1"]["auc"]
    assert recorded == model.evals_result_
    assert model.best_iteration_ == np.argmax(history) == len(history) - 21
    assert len(list(model.staged_predict(X))) == model.best_iteration_ + 1
    assert "[2]\ttraining's auc" in capsys.readouterr().out
    with pytest.raises(InputError, match="parameters cannot change"):
        model.fit(*TRAIN, callbacks=[lightgbm.reset_parameter(learning_rate=[0.1])])


@pytest.mark.parametrize(
    ("model", "callback", "message"),
    [
        (
            make("ExtremeBoostingClassifier"),
            xgboost.callback.EarlyStopping(rounds=2),
            "def callback",
        ),
        (woodlot.ExtremeBoostingClassifier(), print, "need an eval_set, n_estimators or"),
        (woodlot.AutoClassifier(), print, "takes no callbacks; use ExtremeBoostingClassifier"),
    ],
)
def test_a_callback_that_cannot_be_honoured_is_refused(model, callback, message):
    with pytest.raises(InputError, match=message):
        model.fit(*TRAIN, callbacks=[callback])


def test_a_self_tuning_fit_waits_as_long_as_lightgbms_early_stopping_asks():
    model = woodlot.ExtremeBoostingClassifier(learning_rate=0.8)

    model.fit(*TRAIN, eval_set=HELD, callbacks=[lightgbm.early_stopping(60, verbose=False)])

    history = model.evals_result_["valid_0"]["log_loss"]
    assert model.best_iteration_ == np.argmin(history) == len(history) - 61
