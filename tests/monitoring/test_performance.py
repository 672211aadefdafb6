"""The test for a drop in performance, and the estimate without outcomes."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from woodlot.monitoring.estimate import estimate_metrics
from woodlot.monitoring.performance import (
    LATEST_LABELLED_ROWS,
    MetricSettings,
    can_show_drop,
    find_drop,
    measure,
    watched_metrics,
)
from woodlot.schema import Target


def classifier(n_classes, positive=None):
    task = "binary" if n_classes == 2 else "multiclass"
    classes = list("abcd")[:n_classes]
    return MetricSettings(Target(name="y", task=task, classes=classes, positive_index=positive))


def binary_rows(random, n_rows, *, offset=0.0, positive=1, noise=0.0):
    logits = 2 * random.normal(size=n_rows) + offset
    is_positive = random.random(n_rows) < expit(logits + noise * random.normal(size=n_rows))
    actual, predicted = (
        np.where(each, positive, 1 - positive) for each in (is_positive, logits > 0)
    )
    outputs = {"predicted": predicted, "scores": expit(logits)}
    return classifier(2, positive), actual.astype(float), outputs


def multiclass_rows(random, n_rows, noise=0.0):
    logits = 2 * random.normal(size=(n_rows, 3))
    shifted = logits + noise * random.normal(size=logits.shape) + random.gumbel(size=logits.shape)
    outputs = {"predicted": logits.argmax(axis=1), "scores": softmax(logits, axis=1)}
    return classifier(3), shifted.argmax(axis=1).astype(float), outputs


def heavy_tailed_rows(random, n_rows, noise=0.0):
    predicted = random.lognormal(size=n_rows)
    actual = predicted * random.lognormal(-0.5 + noise / 4, size=n_rows)
    return MetricSettings(Target(name="y", task="regression")), actual, {"predicted": predicted}


def rare_rows(random, n_rows, noise=0.0):
    return binary_rows(random, n_rows, offset=-5, noise=noise)


def has_drop(make, random, n_training, n_rows, noise=0.0):
    settings, *training = make(random, n_training)
    names, scores = watched_metrics(settings), settings.scores(*training)
    _, actual, outputs = make(random, n_rows, noise=noise)
    latest = slice(-LATEST_LABELLED_ROWS, None)
    scopes = [(actual, outputs), (actual[latest], {k: v[latest] for k, v in outputs.items()})]
    expected = [measure(scores, names)]
    return any(
        can_show_drop(now := settings.scores(*rows))
        and find_drop(measure(now, names), expected, names)
        for rows in scopes[: 1 + (n_rows > LATEST_LABELLED_ROWS)]
    )


KINDS = [binary_rows, rare_rows, multiclass_rows, heavy_tailed_rows]


@pytest.mark.parametrize("make", KINDS)
def test_an_unchanged_model_seldom_has_a_drop(make):
    random = np.random.default_rng(0)
    sizes = [(300, 30), (300, 3000), (3000, 100), (1000, 1000)] * 40
    assert np.mean([has_drop(make, random, *each) for each in sizes]) <= 0.025


@pytest.mark.parametrize("make", KINDS)
def test_a_changed_relation_is_a_drop(make):
    assert has_drop(make, np.random.default_rng(0), 3000, 1000, noise=5.0)


def test_outcomes_of_one_class_show_no_drop():
    settings, actual, outputs = binary_rows(np.random.default_rng(0), 500)
    assert not can_show_drop(settings.scores(np.where(actual == 1, 1, np.nan), outputs))


@pytest.mark.parametrize("positive", [0, 1, None])
def test_the_estimate_matches_the_metrics_of_calibrated_scores(positive):
    random = np.random.default_rng(0)
    settings, actual, outputs = (
        multiclass_rows(random, 50_000)
        if positive is None
        else binary_rows(random, 50_000, offset=-1, positive=positive)
    )
    expected = estimate_metrics(settings, **outputs)
    measured = measure(settings.scores(actual, outputs)).metrics
    assert {"accuracy", "f1", "recall"} <= expected.metrics.keys()
    assert expected.metrics == pytest.approx({n: measured[n] for n in expected.metrics}, abs=0.012)
    np.testing.assert_allclose(
        expected.matrix.sum(axis=1), np.bincount(actual.astype(int)) / 50_000, atol=0.01
    )
