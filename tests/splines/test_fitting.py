"""Smooth models against scikit-learn's linear models, and against Shapley's definition."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from tests.trees.test_shap import shapley_values
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.objectives import REGRESSION_OBJECTIVES, default_objective
from woodlot.splines import fitting
from woodlot.splines.fitting import SplineRun

N_CLASSES = {"squared": 0, "poisson": 0, "binary": 2, "multiclass": 3}


def table(loss, n_rows=400):
    """A number with gaps, two numbers that interact and a category, with row weights of mean 1."""
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(size=(n_rows, 3)), random.integers(4, size=n_rows)])
    signal = np.sin(2 * values[:, 0]) + values[:, 1] * values[:, 2] / 2 + (values[:, 3] == 1)
    noisy = signal + random.normal(size=n_rows)
    targets = {
        "squared": noisy,
        "poisson": random.poisson(np.exp(signal / 2)).astype(float),
        "binary": np.digitize(noisy, [0.5]),
        "multiclass": np.digitize(noisy, [-0.5, 1]),
    }[loss]
    values[::9, 0], weights = np.nan, random.uniform(0.5, 2, n_rows)
    features = FeatureMatrix(values, np.array([0, 0, 0, 4]))
    data = TrainingSet(features, targets, weights / weights.mean(), N_CLASSES[loss])
    if data.n_classes:
        return data, default_objective(data.n_classes)
    return data, REGRESSION_OBJECTIVES[loss](data)


def advanced(objective, data, n_rounds, *, has_kernels, validation=None):
    run = SplineRun(objective, data, validation, np.arange(1.0, 5), has_kernels, seed=0)
    run.advance(n_rounds)
    return run


@pytest.mark.parametrize("has_kernels", [False, True])
@pytest.mark.parametrize("loss", N_CLASSES)
def test_each_round_is_scikit_learns_fit_to_the_same_terms(loss, has_kernels, monkeypatch):
    data, objective = table(loss)
    values, n_rounds = data.features.values, 7
    usual = advanced(objective, data, n_rounds, has_kernels=has_kernels)
    monkeypatch.setattr(fitting, "_MAX_STEPS", 200)
    monkeypatch.setattr(fitting, "_TOLERANCE", 1e-12)
    converged = advanced(objective, data, n_rounds, has_kernels=has_kernels)
    terms = usual._design.terms(values)

    for index in (0, 3, n_rounds - 1):
        penalty = fitting._PENALTIES[index] * objective.mean_hessian(data)
        if data.n_classes:
            oracle = LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-9)
        elif loss == "poisson":
            _, unit = objective.constants  # The derivatives are multiplied by this.
            oracle = PoissonRegressor(
                alpha=penalty / unit / 400, solver="newton-cholesky", tol=1e-9
            )
        else:
            oracle = Ridge(penalty)
        oracle.fit(terms, data.targets, data.weights)
        expected = oracle.predict_proba(terms) if data.n_classes else oracle.predict(terms)[:, None]
        assert converged.model(index + 1).predict(values) == pytest.approx(expected, rel=1e-4)
        assert np.abs(usual.model(index + 1).predict(values) - expected).mean() < 0.003


@pytest.mark.parametrize("loss", N_CLASSES)
def test_the_validation_losses_are_those_of_the_models(loss):
    data, objective = table(loss)
    training, held = data.take(np.arange(300)), data.take(np.arange(300, 400))
    run = advanced(objective, training, 4, has_kernels=True, validation=held)
    scores = [run.model(n).raw_scores(held.features.values).T for n in range(1, 5)]
    expected = [objective.mean_loss(each, held.targets, held.weights) for each in scores]
    assert run.validation_losses[:4] == pytest.approx(expected)


def test_a_class_keeps_its_share_when_the_rows_are_sampled(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_ROWS", 100)
    data, objective = table("binary", 5000)
    data = replace(data, targets=np.int64(np.arange(5000) < 5), weights=np.ones(5000))
    model = advanced(objective, data, 1, has_kernels=False).model(1)
    assert model.predict(data.features.values)[:, 1].mean() == pytest.approx(0.001, rel=0.2)


@pytest.mark.parametrize("loss", ["squared", "multiclass"])
def test_explanations_are_shapley_values_over_independent_training_values(loss):
    data, objective = table(loss, 10)  # So few that every value is a knot.
    model, seen = advanced(objective, data, 9, has_kernels=True).model(9), data.features.values
    weights = np.eye(len(model.intercepts))[-1]
    rows = np.array([seen[0], seen[1], [50, -0.1, np.nan, -1]])
    found, features = model.shap_values(rows, np.arange(4), weights, n_threads=1)

    def payoff(row, known):
        choices = [[row[at]] if at in known else seen[:, at] for at in range(4)]
        every_mix = np.stack(np.meshgrid(*choices), axis=-1).reshape(-1, 4)
        return model.raw_scores(every_mix)[:, -1].mean()

    assert np.abs(model.amplitudes).max() > 0.1
    assert found.baseline == pytest.approx(payoff(rows[0], ()))
    for row, contributions in zip(rows, found.contributions, strict=True):
        expected = shapley_values(lambda known, row=row: payoff(row, known), 4)
        assert contributions == pytest.approx(np.take(expected, features))
