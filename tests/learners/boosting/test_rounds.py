"""The time limit and progress reports of every booster that grows CART trees."""

import pytest

from tests.tables import numeric_table
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set
from woodlot.learners import adaboost, balanced_adaboost
from woodlot.learners.boosting import gradient_boosting

pytestmark = pytest.mark.parametrize(
    "kind",
    [
        adaboost.AdaBoostClassifier,
        adaboost.CostSensitiveAdaBoostClassifier,
        balanced_adaboost.RUSBoostClassifier,
        balanced_adaboost.EasyEnsembleClassifier,
        balanced_adaboost.BalanceCascadeClassifier,
        gradient_boosting.GradientBoostingClassifier,
    ],
)


def learn(kind, context):
    X, y, _ = numeric_table("binary")
    learner = kind(n_estimators=5)
    return learner._fit_encoded(encode_training_set(learner, X, y, classify=True), context)


def test_the_time_limit_leaves_one_round_and_a_warning(kind):
    context = FitContext(deadline=0)
    assert len(learn(kind, context).trees) == 1
    assert [warning["code"] for warning in context.warnings] == ["time_limit_reached"]


def test_progress_rises_to_the_end(kind):
    fractions = []
    context = FitContext(on_progress=lambda fraction, stage: fractions.append(fraction))
    learn(kind, context)
    assert fractions == sorted(fractions)
    assert (fractions[0] <= 0.2, fractions[-1], context.warnings) == (True, 1, [])
