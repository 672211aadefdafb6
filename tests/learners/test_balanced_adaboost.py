"""RUSBoost, EasyEnsemble and BalanceCascade."""

import numpy as np
import pytest
from imblearn import ensemble
from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from woodlot import DecisionTreeClassifier, InputError
from woodlot.learners.balanced_adaboost import (
    BalanceCascadeClassifier,
    EasyEnsembleClassifier,
    RUSBoostClassifier,
)

KINDS = [RUSBoostClassifier, EasyEnsembleClassifier, BalanceCascadeClassifier]


def imbalanced_table(class_fractions, n_rows=4000):
    return make_classification(
        n_rows,
        8,
        n_informative=5,
        n_classes=len(class_fractions),
        weights=list(class_fractions),
        random_state=0,
    )


@pytest.mark.parametrize("class_fractions", [(0.92, 0.08), (0.78, 0.15, 0.07)], ids=str)
def test_scores_as_well_as_imbalanced_learn(class_fractions):
    X, y = imbalanced_table(class_fractions)

    def scores(kind):
        probabilities = kind(random_state=0).fit(X[:1500], y[:1500]).predict_proba(X[1500:])
        auc = roc_auc_score(np.eye(len(class_fractions))[y[1500:]], probabilities)
        return np.array([auc, balanced_accuracy_score(y[1500:], probabilities.argmax(axis=1))])

    best = scores(ensemble.EasyEnsembleClassifier)
    # imbalanced-learn's RUSBoost refuses three classes here, because its first stump is at chance.
    if len(class_fractions) == 2:
        best = np.maximum(best, scores(ensemble.RUSBoostClassifier))
    for kind in KINDS:
        assert (scores(kind) > best - 0.02).all(), kind


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("strategy", "fraction"), [("auto", 1 / 2), (0.5, 1 / 3), ({"ok": 80}, 0.2)]
)
def test_the_strategy_sets_the_fraction_of_the_rare_class(kind, strategy, fraction):
    X, y = np.ones((300, 1)), np.where(np.arange(300) < 20, "fraud", "ok")
    model = kind(sampling_strategy=strategy, learning_rate=1.0, random_state=0).fit(X, y)
    assert model.predict_proba(X[:1])[0, 0] == pytest.approx(fraction)


@pytest.mark.parametrize("kind", KINDS)
def test_a_strategy_that_adds_rows_is_refused(kind):
    with pytest.raises(InputError, match="asks for 900"):
        kind(sampling_strategy={0: 900}).fit(*imbalanced_table((0.9, 0.1), 100))


def test_rusboost_grows_each_tree_on_a_new_small_sample():
    X, y = np.arange(400.0)[:, None], np.arange(400) % 100 == 50
    model = RUSBoostClassifier(estimator=DecisionTreeClassifier(), n_estimators=5, random_state=0)
    trees = model.fit(X, y)._predictor.trees
    assert trees.sizes.max() <= 2 * 8 - 1
    assert len({tree.nodes["threshold"].tobytes() for tree in trees.unstack()}) == 5


def test_a_cascade_ends_on_the_hard_rows_and_an_easy_ensemble_does_not():
    # A tenth of the large class looks just like the small one.
    X, y = (np.arange(550.0) < 100)[:, None], np.arange(550) < 50
    settings = {"n_estimators": 3, "n_rounds": 1, "random_state": 0}
    assert EasyEnsembleClassifier(**settings).fit(X, y).estimator_errors_.max() < 0.12
    first, second, last = BalanceCascadeClassifier(**settings).fit(X, y).estimator_errors_
    assert first < second < last == pytest.approx(0.5)
