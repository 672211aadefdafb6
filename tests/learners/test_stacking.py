"""Stacking, with k folds or a holdout, against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import ensemble

import woodlot
from tests.learners.factories import RecordingTree, make, rows_seen, with_row_numbers
from tests.tables import TASKS, mixed_table, numeric_table, outputs
from woodlot import StackingClassifier
from woodlot.base.context import FitContext
from woodlot.estimator import encode_training_set
from woodlot.evaluation.splits import holdout, kfold


def members(suffix="Classifier"):
    tree = make(f"DecisionTree{suffix}", max_depth=3)
    return [("tree", tree), ("linear", make(f"Linear{suffix}"))]


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_equals_scikit_learn_on_the_same_folds(task, passthrough):
    X, y, _ = numeric_table(task)
    suffix = "Regressor" if task == "regression" else "Classifier"
    settings = {"estimators": members(suffix), "passthrough": passthrough}
    ours = getattr(woodlot, f"Stacking{suffix}")(cv=4, random_state=5, **settings).fit(X, y)
    folds = kfold(encode_training_set(ours, X, y, classify=task != "regression"), 4, seed=5)
    oracle = getattr(ensemble, f"Stacking{suffix}")(
        final_estimator=make(f"Linear{suffix}"), cv=folds, **settings
    )
    assert outputs(ours, X) == pytest.approx(outputs(oracle.fit(X, y), X), abs=1e-6)


def test_with_a_holdout_the_members_never_see_the_final_estimators_rows():
    X, y, _ = numeric_table("binary")
    ours = StackingClassifier(estimators=members(), cv=0.4, random_state=5).fit(X, y)
    kept, set_aside = holdout(encode_training_set(ours, X, y, classify=True), 0.4, seed=5)
    fitted = [(name, member.fit(X[kept], y[kept])) for name, member in members()]
    oracle = ensemble.StackingClassifier(fitted, make("LinearClassifier"), cv="prefit")
    oracle.fit(X[set_aside], y[set_aside])
    assert ours.predict_proba(X) == pytest.approx(oracle.predict_proba(X))


def test_a_stack_as_the_final_estimator_adds_a_layer():
    frame, y = mixed_table("multiclass", 700)
    top = StackingClassifier(estimators=members(), cv=0.5)
    stack = StackingClassifier(
        estimators=members(), final_estimator=top, passthrough=True, random_state=0
    )
    stack.set_params(final_estimator__tree__max_depth=2).fit(frame[:400], y[:400])
    assert stack.score(frame[400:], y[400:]) > 0.8
    assert stack._predictor.final_predictor.members[0].trees.depths().tolist() == [2]


def test_the_final_estimator_does_not_trust_a_member_that_overfits():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 5)), random.integers(2, size=200)
    stack = StackingClassifier(estimators=[make("DecisionTreeClassifier")], random_state=0)
    assert stack.fit(X, y).predict_proba(X) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("learner", "sizes"),
    [
        (
            StackingClassifier(estimators=[RecordingTree()], final_estimator=RecordingTree(), cv=2),
            [30, 30, 60, 60],
        ),
        (
            StackingClassifier(
                estimators=[RecordingTree()], final_estimator=RecordingTree(), cv=0.25
            ),
            [45, 15],
        ),
        (woodlot.VotingClassifier(estimators=[RecordingTree(), RecordingTree()]), [60, 60]),
        (woodlot.BaggingClassifier(estimator=RecordingTree(), n_estimators=1), [60]),
    ],
)
def test_members_get_the_resampler_and_rows_that_are_not_yet_resampled(learner, sizes):
    def doubled(rows):
        return rows.take(np.tile(np.arange(rows.n_rows), 2))

    with rows_seen() as fits:
        learner._fit_encoded(replace(with_row_numbers(60), resampler=doubled), FitContext())
    assert [fit.n_rows for fit in fits] == sizes
    assert all(fit.resampler is doubled for fit in fits)
