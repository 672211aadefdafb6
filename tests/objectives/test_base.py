"""The contract of every objective: its loss, derivatives, base score, leaves and link agree."""

from dataclasses import replace

import numpy as np
import pytest

from tests.objectives.pseudo_huber import PseudoHuber
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.evaluation.metrics import METRICS
from woodlot.objectives import Objective
from woodlot.objectives.base import LeafRows
from woodlot.objectives.classification import BinaryLogLoss, MulticlassLogLoss
from woodlot.objectives.compiled import fast_exp, write_derivatives, write_row_losses
from woodlot.objectives.links import LINKS, SOFTMAX
from woodlot.objectives.regression import SquaredError, TweedieDeviance
from woodlot.objectives.robust import AbsoluteError, AdaptiveHuberLoss, HuberLoss, QuantileLoss

N_ROWS = 41
STEP = 1e-4


def sample(n_classes):
    """A training set, and random raw scores for it."""
    random = np.random.default_rng(0)
    targets = random.integers(n_classes or 6, size=N_ROWS)
    features = FeatureMatrix(np.zeros((N_ROWS, 1)), np.zeros(1, np.int64))
    weights = random.uniform(0.5, 2, N_ROWS)
    data = TrainingSet(features, targets if n_classes else 1.0 * targets, weights, n_classes)
    return data, random.normal(0, 1.5, (n_classes if n_classes > 2 else 1, N_ROWS))


DATA = sample(0)[0]
POSITIVE = replace(DATA, targets=DATA.targets + 1)

# An objective, and its number of classes.
CASES = {
    "squared": (SquaredError(), 0),
    "binary": (BinaryLogLoss(), 2),
    "multiclass": (MulticlassLogLoss(4), 4),
    "absolute": (AbsoluteError(DATA), 0),
    "quantile": (QuantileLoss(DATA, 0.8), 0),
    "huber": (HuberLoss(DATA), 0),
    "adaptive_huber": (AdaptiveHuberLoss(DATA, 0.7), 0),
    "poisson": (TweedieDeviance(DATA, 1.0), 0),
    "tweedie": (TweedieDeviance(DATA, 1.5), 0),
    "gamma": (TweedieDeviance(POSITIVE, 2.0), 0),
    "narrow_pseudo_huber": (PseudoHuber(DATA, 0.5), 0),
    "wide_pseudo_huber": (PseudoHuber(DATA, 3.0), 0),
}
SECOND_ORDER = [name for name in CASES if name != "adaptive_huber"]
# These give a hessian that bounds the step, in place of the true one.
WITH_SAFE_HESSIANS = ["huber", "poisson", "gamma"]


def case(name):
    """An objective, a training set, and random raw scores for it."""
    objective, n_classes = CASES[name]
    data, scores = sample(n_classes)
    return objective, POSITIVE if name == "gamma" else data, scores


def assert_proportional(gradients, loss_slopes, tolerance):
    """A loss may scale its derivatives by any positive constant."""
    factor = np.median(loss_slopes / gradients)
    assert factor > 0
    assert factor * gradients == pytest.approx(loss_slopes, rel=1e-6, abs=tolerance)


def slopes(function, scores):
    """For each output and row, the central difference of `function(scores, output)` in that row."""
    nudges = STEP * np.eye(len(scores))[:, :, None]
    differences = [
        function(scores + nudge, output) - function(scores - nudge, output)
        for output, nudge in enumerate(nudges)
    ]
    return np.array(differences) / (2 * STEP)


def losses(objective, scores, targets):
    one_row_each = np.eye(N_ROWS)
    return np.array([objective.mean_loss(scores, targets, weights) for weights in one_row_each])


def derivatives(objective, scores, targets):
    """The gradients and the hessians as the kernels get them, each shaped like `scores`."""
    inputs = SOFTMAX.inverse(scores.T).T.copy() if objective.link is SOFTMAX else scores
    gradients, hessians = np.empty((2, *scores.shape))
    for output, arrays in enumerate(zip(gradients, hessians, strict=True)):
        write_derivatives(objective.compiled(), inputs[output], 1.0 * targets, output, *arrays)
    return gradients, hessians


def test_every_objective_has_a_case():
    def subclasses(parent):
        return {each for child in parent.__subclasses__() for each in {child, *subclasses(child)}}

    concrete = {each for each in subclasses(Objective) if not each.__abstractmethods__}
    assert concrete == {type(objective) for objective, _ in CASES.values()}


@pytest.mark.parametrize("name", CASES)
def test_negative_gradients_are_finite_differences_of_the_loss(name):
    objective, data, scores = case(name)
    found = objective.negative_gradients(scores, data.targets, data.weights)
    expected = slopes(lambda at, _: losses(objective, at, data.targets), scores)
    assert_proportional(-found, expected, STEP)  # Huber has a kink.


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_compiled_derivatives_are_finite_differences(name):
    objective, data, scores = case(name)
    scores += 0.1 * (np.abs(scores - data.targets) < 0.01)  # The pinball loss's kink is smoothed.
    gradients, hessians = derivatives(objective, scores, data.targets)
    first = slopes(lambda at, _: losses(objective, at, data.targets), scores)
    second = slopes(lambda at, output: derivatives(objective, at, data.targets)[0][output], scores)
    assert_proportional(gradients, first, 1e-7)
    if name in ("absolute", "quantile"):  # A row's own step is its residual plus a fixed floor.
        residuals = data.targets - scores
        assert -gradients / hessians == pytest.approx(residuals + 0.6 * np.sign(residuals))
        return
    if name in WITH_SAFE_HESSIANS:  # Each row's own step heads for its target, and never passes it.
        distances = objective.link.forward(data.targets) - scores
        assert (-gradients / hessians / distances).min() > 0
        assert (-gradients / hessians / distances).max() <= 1 + 1e-12
        return
    doubling = 2 if objective.link is SOFTMAX else 1  # As in XGBoost.
    assert hessians == pytest.approx(doubling * second, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", SECOND_ORDER)
@pytest.mark.parametrize("spread", [0, 1, 30, 1e4])
def test_derivatives_are_finite_and_within_their_bounds(name, spread):
    objective, data, scores = case(name)
    gradients, hessians = derivatives(objective, spread * scores, data.targets)
    assert np.abs(gradients).max() <= (objective.max_gradient or np.finfo(float).max)
    assert 0 <= hessians.min() <= hessians.max() <= (objective.max_hessian or np.finfo(float).max)


@pytest.mark.parametrize("name", [name for name in CASES if "huber" not in name])
def test_the_base_score_is_the_best_constant(name):
    objective, data, _ = case(name)
    scores = objective.base_score(data)[:, None].repeat(N_ROWS, axis=1)
    best = objective.mean_loss(scores, data.targets, data.weights)
    for nudge in 0.01 * np.eye(len(scores))[:, :, None]:
        for moved in (scores + nudge, scores - nudge):
            assert objective.mean_loss(moved, data.targets, data.weights) > best


@pytest.mark.parametrize("name", CASES)
def test_a_shrunken_leaf_step_lowers_the_loss(name):
    objective, data, scores = case(name)
    leaves = LeafRows(slice(None), np.arange(N_ROWS) % 3, data.weights, 3)
    residuals = objective.negative_gradients(scores, data.targets, data.weights)
    before = objective.mean_loss(scores, data.targets, data.weights)
    steps = objective.leaf_values(leaves, scores[0], data.targets, residuals[0])
    scores[0] += 0.3 * steps[leaves.leaf_of_row]
    assert objective.mean_loss(scores, data.targets, data.weights) < before


def test_constants_reach_the_compiled_loops():
    scores, targets, weights = np.array([[4.0]]), np.zeros(1), np.ones(1)
    assert PseudoHuber(DATA, 3.0).mean_loss(scores, targets, weights) == pytest.approx(
        9 * (5 / 3 - 1)
    )


@pytest.mark.parametrize("name", CASES)
def test_a_built_in_objective_names_a_known_metric_and_link(name):
    objective = CASES[name][0]
    if type(objective).__module__.startswith("woodlot."):
        assert METRICS[objective.metric].direction == "minimize"
        assert LINKS[objective.link.name] is objective.link


def test_fast_exp_has_13_digits():
    exponents = np.linspace(-700, 700, 1001)
    found = [getattr(fast_exp, "py_func", fast_exp)(exponent) for exponent in exponents]
    assert found == pytest.approx(np.exp(exponents), rel=2e-13, abs=0)


def test_the_binary_log_loss_keeps_its_digits_at_any_score():
    scores = np.linspace(-40, 40, 801)
    losses = np.empty(len(scores))
    write_row_losses(BinaryLogLoss().compiled(), scores[None], np.zeros(len(scores)), losses)
    assert np.allclose(losses, np.logaddexp(0, scores), rtol=1e-12, atol=0)
