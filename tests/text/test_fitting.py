"""Ridge scores: against scikit-learn, and free of the targets that they must not see."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from tests.reviews import made_up_words, noise, reviews
from woodlot.base.context import FitContext, hit_time_limit
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.evaluation.splits import kfold
from woodlot.text import corpus, fitting
from woodlot.text.corpus import Texts
from woodlot.text.ngrams import Ngrams
from woodlot.text.ridge import Ridges

REVIEWS = reviews(400)
STRINGS, LIKED = REVIEWS["review"], 1 * (REVIEWS["liked"] == "yes")


def texts_of(strings):
    return Texts.of(pa.chunked_array([strings], pa.string()))


def fitted(strings, targets, n_classes=2, context=None, **inputs):
    """The model, and the training rows' scores followed by two components."""
    no_features = FeatureMatrix.without_columns(len(strings))
    data = replace(TrainingSet(no_features, targets, np.ones(len(strings)), n_classes), **inputs)
    return fitting.fit_text(texts_of(strings), data, kfold(data, 7, 0), 2, context or FitContext())


def test_the_ridges_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    has_term, idf = rng.random((60, 42)) < 0.2, rng.uniform(1, 4, 42).astype(np.float32)
    stops = has_term.sum(axis=1).cumsum()
    strings = Ngrams(has_term.nonzero()[1].astype(np.int32), np.append(0, stops[:-1]), stops)
    targets, weights = rng.normal(size=(60, 3)), rng.integers(0, 4, (60, 3))
    ridges = Ridges(strings, idf, targets, weights)
    ridges.descend(10.0, 3)
    ridges.descend(0.5, 200)

    matrix = (has_term * idf / np.linalg.norm(has_term * idf, axis=1, keepdims=True))[:, :-2]
    for at in range(3):
        oracle = Ridge(0.5, fit_intercept=False).fit(matrix, targets[:, at], weights[:, at])
        np.testing.assert_allclose(ridges.coefficients[:, at] / idf[:-2], oracle.coef_, atol=1e-4)
        np.testing.assert_allclose(ridges.predict()[:, at], oracle.predict(matrix), atol=1e-4)


def test_training_scores_are_like_those_of_new_rows():
    model, features = fitted(STRINGS, LIKED)
    new = reviews(2000, seed=1)
    scores = model.transform(texts_of(new["review"]))[:, 0]

    on_new_rows = roc_auc_score(new["liked"] == "yes", scores)
    assert on_new_rows > 0.8
    assert roc_auc_score(LIKED, features[:, 0]) == pytest.approx(on_new_rows, abs=0.06)
    assert features[:, 0].std() == pytest.approx(scores.std(), rel=0.15)
    assert features[:, 0].mean() == pytest.approx(scores.mean(), abs=0.03)


def test_a_text_that_only_names_a_group_says_nothing_about_it():
    groups = np.arange(600) // 3
    strings = np.array(noise(200))[groups].tolist()
    targets = np.random.default_rng(0).integers(0, 2, 200)[groups]

    assert roc_auc_score(targets, fitted(strings, targets)[1][:, 0]) > 0.9
    scores = fitted(strings, targets, groups=groups)[1][:, 0]
    assert roc_auc_score(targets, scores) == pytest.approx(0.5, abs=0.1)


def test_a_constant_text_does_not_reveal_the_mean_of_a_fold():
    targets = np.random.default_rng(0).normal(size=40)
    assert np.abs(fitted(["the same"] * 40, targets, 0)[1][:, 0]).max() < 1e-6


@pytest.mark.parametrize("n_classes", [0, 2])
def test_no_score_depends_on_the_targets_of_its_own_or_a_later_period(n_classes):
    times, changed = np.arange(400), np.append(LIKED[:200], 1 - LIKED[200:])
    before, after = (fitted(STRINGS, y, n_classes, times=times)[1] for y in (LIKED, changed))

    assert np.isnan(before[:50, 0]).all()
    assert roc_auc_score(LIKED[50:], before[50:, 0]) > 0.7
    np.testing.assert_array_equal(before[:250], after[:250])


def test_rows_of_weight_zero_are_absent_and_the_unit_of_weights_is_arbitrary():
    weights = np.random.default_rng(0).integers(0, 3, 400) * 1.0
    rows = np.flatnonzero(weights)
    alone = fitted([STRINGS[row] for row in rows], LIKED[rows], weights=weights[rows] * 1024)[1]
    np.testing.assert_allclose(fitted(STRINGS, LIKED, weights=weights)[1][rows], alone, atol=1e-6)


def test_a_few_huge_amounts_do_not_drown_the_signal():
    amounts = LIKED + np.random.default_rng(0).random(400)
    amounts[:2] = 1e9
    assert roc_auc_score(LIKED, fitted(STRINGS, amounts, 0)[1][:, 0]) > 0.75


@pytest.mark.parametrize("n_classes", [100, 120])
def test_many_classes_stay_apart(n_classes):
    targets = np.arange(4 * n_classes) % n_classes
    words = list(dict.fromkeys(made_up_words(200)))
    features = fitted([words[each] for each in targets], targets, n_classes)[1]

    assert features.shape[1] == 102
    assert np.mean(features[:, :100].argmax(axis=1) == targets % 100) > 0.95


def test_a_table_over_the_limits_is_sampled_and_keeps_its_rare_class(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_NGRAMS", 20_000)
    monkeypatch.setattr(fitting, "_MAX_TERMS", 3000)
    targets = 1 * (np.arange(1000) % 100 == 0)
    strings = [text + " fraud alert" * y for text, y in zip(noise(1000), targets, strict=True)]
    model, features = fitted(strings, targets)
    monkeypatch.setattr(corpus, "_MAX_KEPT_NGRAMS", 0)
    monkeypatch.setattr(corpus, "_NGRAMS_PER_BATCH", 5000)

    assert len(model.coefficients) == 3000
    assert roc_auc_score(targets, features[:, 0]) > 0.99
    np.testing.assert_array_equal(fitted(strings, targets)[1], features)


def test_the_time_limit_shrinks_the_sample_and_says_so(monkeypatch):
    monkeypatch.setattr(fitting, "_MIN_WORK", 2**20)
    context = FitContext(deadline=0)
    assert roc_auc_score(LIKED, fitted(STRINGS, LIKED, context=context)[1][:, 0]) > 0.7
    assert hit_time_limit(context.warnings)


@pytest.mark.parametrize("strings", [[None] * 4, ["...", "-", None, "."], ["a", None, None, None]])
def test_a_fold_may_have_no_words(strings):
    model, features = fitted(strings, np.array([0, 1, 0, 1]))
    model.check(3)
    np.testing.assert_array_equal(np.isnan(features).any(axis=1), [s is None for s in strings])
    assert model.transform(texts_of([])).shape == (0, 3)
