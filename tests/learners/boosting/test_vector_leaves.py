"""Multiclass boosting with one tree a round."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import woodlot
from tests.learners.boosting.blends import data_for, every_member
from tests.tables import numeric_table
from woodlot.base.context import FitContext
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.second_order import Preset, SecondOrderRun
from woodlot.objectives.classification import MulticlassLogLoss

PRESET = Preset(learning_rate=0.3, max_depth=4, reg_lambda=2, has_vector_leaves=True)


def boosted(n_rounds, preset=PRESET):
    """A run on weighted rows with categories and gaps, with its training and validation rows."""
    data = data_for("multiclass")[0]
    data = replace(data, weights=np.random.default_rng(0).uniform(0.2, 3, data.n_rows))
    training, held = data.take(np.arange(160)), data.take(np.arange(160, data.n_rows))
    run = SecondOrderRun(preset, MulticlassLogLoss(3), training, held, n_rounds, FitContext())
    run.advance(n_rounds)
    return run, training, held


@pytest.mark.parametrize("subsample", [1, 0.5])
def test_each_leaf_takes_a_newton_step_for_every_class(subsample):
    run, data, _ = boosted(30, replace(PRESET, subsample=subsample))
    model = run.model(30)
    assert len(model.trees) == 30
    assert model.trees.nodes["is_categorical"].any()
    leaves, scores = model.traverser.leaves(data.features.values), np.tile(model.base, (160, 1))
    for tree, own in zip(model.trees.unstack(), leaves.T, strict=True):
        probabilities = softmax(scores, axis=1)
        gradients = probabilities - np.eye(3)[data.targets]
        hessians = 2 * probabilities * (1 - probabilities)
        for node in (0, *np.unique(own)):
            weights = data.weights * ((own == node) | (node == 0))
            step = -(weights @ gradients) / (weights @ hessians + 2)
            assert tree.values[node] == pytest.approx(0.3 * step, abs=1e-9)
        scores += tree.values[own]


def test_a_splits_effect_on_a_class_shrinks_with_its_gain():
    run, _, _ = boosted(1, replace(PRESET, shrinks_by_gain=True))
    model, steps = run.model(1), boosted(1)[0].model(1).trees.values
    nodes, probabilities = model.trees.nodes, softmax(model.base)
    hessians = np.outer(nodes["weight"], 2 * probabilities * (1 - probabilities)) + 2
    expected = steps.copy()
    for parent in np.flatnonzero(~model.trees.is_leaf):
        pair = nodes["left"][parent] + np.arange(2)
        gains = np.diff(steps[pair], axis=0) ** 2 / (1 / hessians[pair]).sum(axis=0)
        factors = 2 * gains / (gains + gains.max())
        expected[pair] = expected[parent] + factors * (steps[pair] - steps[parent])
    assert model.trees.values == pytest.approx(expected)
    assert model.trees.values != pytest.approx(steps, abs=0.01)


def test_many_classes_get_trees_with_fewer_leaves():
    X = np.random.default_rng(0).normal(size=(300, 2))
    with every_member():
        model = woodlot.AutoClassifier(random_state=0).fit(X, X[:, 0].argsort().argsort() // 3)
    assert model._predictor.boosted.trees.sizes.max() == 2 * 24 - 1


def test_the_validation_losses_are_those_of_the_models():
    run, data, held = boosted(30)
    weights = held.weights * (data.class_totals() / held.class_totals())[held.targets]
    for n_rounds in (1, 7, 30):
        probabilities = run.model(n_rounds).predict(held.features.values)
        loss = log_loss(held.targets, probabilities, sample_weight=weights)
        assert run.validation_losses[n_rounds - 1] == pytest.approx(loss)


def test_it_learns_about_as_well_as_a_tree_for_each_class():
    by_class = boosted(100, replace(PRESET, has_vector_leaves=False))[0].validation_losses
    assert boosted(100)[0].validation_losses.min() < 1.1 * by_class.min()


def test_both_kinds_of_round_add_up_in_a_blend():
    run, data, _ = boosted(5)
    models = run.model(5), boosted(3, replace(PRESET, has_vector_leaves=False))[0].model(3)
    blend = Blend.weighted([Blend.of(boosted=model) for model in models], np.array([0.5, 0.5]))
    expected = np.mean([model.raw_scores(data.features.values) for model in models], axis=0)
    assert blend.raw_scores(data.features.values) == pytest.approx(expected)


def test_a_tree_for_each_class_can_continue_the_model():
    X, y, _ = numeric_table("multiclass", 300)
    with every_member():
        first = woodlot.AutoClassifier(random_state=0).fit(X, y)
    model = woodlot.ExtremeBoostingClassifier(n_estimators=3).fit(X, y, init_model=first)
    stages = list(model.staged_predict_proba(X))
    assert len(stages) == first.n_estimators_ + 3
    assert stages[-4] == pytest.approx(first.predict_proba(X))
    assert log_loss(y, stages[-1]) < log_loss(y, stages[-4])
