"""Against imbalanced-learn: equal where nothing is random, and otherwise as good."""

import numpy as np
import pytest
from imblearn import combine, over_sampling, under_sampling
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from woodlot import resampling


def table(n_rows=1500, fractions=(0.6, 0.22, 0.18), seed=0):
    return make_classification(
        n_rows,
        5,
        n_informative=4,
        n_redundant=0,
        n_classes=len(fractions),
        weights=list(fractions),
        random_state=seed,
    )


def pair(name, **parameters):
    module = next(each for each in (over_sampling, under_sampling, combine) if hasattr(each, name))
    return getattr(resampling, name)(scale=False, **parameters), getattr(module, name)(**parameters)


@pytest.mark.filterwarnings("ignore:(fewer rows of class|The number of the samples)")
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("TomekLinks", {}),
        ("TomekLinks", {"sampling_strategy": "all"}),
        ("TomekLinks", {"sampling_strategy": [1]}),
        ("EditedNearestNeighbours", {}),
        ("EditedNearestNeighbours", {"kind_sel": "mode", "n_neighbors": 4}),
        ("EditedNearestNeighbours", {"sampling_strategy": "not majority"}),
        ("NearMiss", {"version": 1}),
        ("NearMiss", {"version": 2, "n_neighbors": 5}),
        ("NearMiss", {"version": 3}),
        ("NearMiss", {"version": 3, "n_neighbors_ver3": 9}),
    ],
)
def test_the_same_rows_are_kept(name, parameters):
    X, y = table(3000)
    ours, theirs = pair(name, **parameters)
    ours.fit_resample(X, y), theirs.fit_resample(X, y)
    assert ours.sample_indices_.tolist() == sorted(theirs.sample_indices_)
    assert len(ours.sample_indices_) < len(y)


@pytest.mark.parametrize(("kind", "m"), [("borderline-1", 10), ("borderline-2", 7)])
def test_new_rows_lie_between_the_same_border_rows_and_a_neighbour(kind, m):
    X, y = table(600)
    ours, theirs = pair(
        "BorderlineSMOTE", kind=kind, m_neighbors=m, sampling_strategy={2: 2000}, random_state=0
    )
    new = ours.fit_resample(X, y)[0][len(y) :]
    theirs.fit_resample(X, y)
    starts = ours.sample_indices_[len(y) :]
    assert set(starts) == set(theirs.in_danger_indices[2])

    pool = np.flatnonzero((y == 2) | (kind == "borderline-2"))
    ends = pool[NearestNeighbors(n_neighbors=6).fit(X[pool]).kneighbors(X[starts])[1][:, 1:]]
    steps = (new - X[starts])[:, np.newaxis] / (X[ends] - X[starts, np.newaxis])
    on_line = np.ptp(steps, axis=2) < 1e-7
    assert on_line.any(axis=1).all()
    fractions, is_other_class = steps[on_line][:, 0], y[ends[on_line]] != 2
    assert 0 <= fractions.min() < 0.9 < fractions.max() <= 1
    assert is_other_class.any() == (kind == "borderline-2")
    assert (fractions[is_other_class] <= 0.5).all()


def test_adasyn_allocates_new_rows_by_difficulty():
    X, y = table(fractions=(0.85, 0.15))
    sampler = resampling.ADASYN(scale=False, n_neighbors=4)
    _, labels = sampler.fit_resample(X, y)
    assert labels.mean() == 0.5
    difficulty = (y[NearestNeighbors(n_neighbors=4).fit(X).kneighbors()[1]] == 0).sum(axis=1) * y
    started = np.bincount(sampler.sample_indices_[len(y) :], minlength=len(y))
    assert np.abs(started - difficulty / difficulty.sum() * started.sum()).max() < 1


@pytest.mark.parametrize(
    ("name", "cleaner", "parameters"),
    [
        ("SMOTETomek", "TomekLinks", {}),
        ("SMOTEENN", "EditedNearestNeighbours", {"n_neighbors": 5, "kind_sel": "mode"}),
    ],
)
def test_a_combination_cleans_every_class_of_smotes_rows(name, cleaner, parameters):
    X, y = table()
    options = {"scale": False, "k_neighbors": 3, "random_state": 0}
    oversampled = resampling.SMOTE(**options).fit_resample(X, y)
    oracle = getattr(under_sampling, cleaner)(sampling_strategy="all", **parameters)
    oracle.fit_resample(*oversampled)
    rows, _ = getattr(resampling, name)(**options, **parameters).fit_resample(X, y)
    assert np.array_equal(rows, oversampled[0][np.sort(oracle.sample_indices_)])


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_centroids_are_the_means_of_clear_clusters_or_their_most_central_rows(voting):
    blobs = np.random.default_rng(0).normal(size=(4, 30, 2)) + 100 * np.arange(4)[:, None, None]
    X, y = np.vstack([*blobs, blobs[0, :4]]), np.arange(124) >= 120
    rows, labels = resampling.ClusterCentroids(voting=voting, random_state=0).fit_resample(X, y)
    expected = blobs.mean(axis=1)
    if voting == "hard":
        expected = X[cdist(expected, X).argmin(axis=1)]
    np.testing.assert_allclose(np.sort(rows[~labels], axis=0), expected)


def test_centroids_found_in_parts_cover_a_class_nearly_as_well_as_plain_k_means():
    X, y = table(8000, (0.95, 0.05))
    errors = []
    for sampler in pair("ClusterCentroids", random_state=0):
        rows, labels = sampler.fit_resample(X, y)
        assert labels.mean() == 0.5
        errors.append(cdist(X[y == 0], rows[labels == 0]).min(axis=1).mean())
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SMOTE", {}),
        ("BorderlineSMOTE", {}),
        ("BorderlineSMOTE", {"kind": "borderline-2"}),
        ("ADASYN", {}),
        ("ClusterCentroids", {}),
        ("SMOTETomek", {}),
        ("SMOTEENN", {}),
    ],
)
def test_the_held_out_score_is_no_worse(name, parameters):
    scores = np.empty((4, 2))
    for seed in range(4):
        X, y = table(3000, (0.9, 0.1), seed)
        for side, sampler in enumerate(pair(name, random_state=seed, **parameters)):
            model = KNeighborsClassifier(15).fit(*sampler.fit_resample(X[:1000], y[:1000]))
            scores[seed, side] = balanced_accuracy_score(y[1000:], model.predict(X[1000:]))
    ours, theirs = scores.mean(axis=0)
    assert ours > theirs - 0.01  # About the standard error, on 800 held-out positives.
