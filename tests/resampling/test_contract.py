"""What every resampler must do."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from imblearn import over_sampling, under_sampling
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from woodlot import resampling
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.resampling import (
    ADASYN,
    SMOTE,
    SMOTEENN,
    BorderlineSMOTE,
    ClusterCentroids,
    EditedNearestNeighbours,
    NearMiss,
    RandomOverSampler,
    RandomUnderSampler,
    SMOTETomek,
    TomekLinks,
)
from woodlot.schema import Schema

IMBLEARN_EQUIVALENTS = {
    SMOTE: over_sampling.SMOTE,
    BorderlineSMOTE: over_sampling.BorderlineSMOTE,
    RandomOverSampler: over_sampling.RandomOverSampler,
    RandomUnderSampler: under_sampling.RandomUnderSampler,
    NearMiss: under_sampling.NearMiss,
    ClusterCentroids: under_sampling.ClusterCentroids,
}
UNDER_SAMPLERS = {RandomUnderSampler, NearMiss, ClusterCentroids}
INTERPOLATORS = {SMOTE, BorderlineSMOTE, ADASYN, ClusterCentroids, SMOTETomek, SMOTEENN}
CLEANERS = {TomekLinks, EditedNearestNeighbours}
RESAMPLERS = [getattr(resampling, name) for name in resampling.__all__ if name != "Resampler"]
every_resampler = pytest.mark.parametrize("resampler", RESAMPLERS)
# Some resamplers warn on small tables. test_degenerate.py checks those.
pytestmark = pytest.mark.filterwarnings("ignore::woodlot.WoodlotWarning")


def table(**sizes):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    return rng.normal(size=(len(y), 3)) + (y == min(sizes))[:, None], y


@pytest.mark.parametrize("resampler", IMBLEARN_EQUIVALENTS)
@pytest.mark.parametrize(
    "strategy", ["auto", "all", "not minority", "not majority", "extreme", 0.37, 1.0, {"b": 47}]
)
def test_class_sizes_match_imbalanced_learn(resampler, strategy):
    X, y = table(a=100, b=13) if isinstance(strategy, float) else table(a=100, b=47, c=13)
    shrinks = resampler in UNDER_SAMPLERS
    if strategy == "extreme":
        strategy = "majority" if shrinks else "minority"
    elif isinstance(strategy, dict):
        strategy = {"b": 20 if shrinks else 150}
    X_ours, y_ours = resampler(sampling_strategy=strategy).fit_resample(X, y)
    assert Counter(y_ours) == Counter(
        IMBLEARN_EQUIVALENTS[resampler](sampling_strategy=strategy).fit_resample(X, y)[1]
    )
    assert X_ours.shape == (len(y_ours), 3)


@every_resampler
def test_the_seed_decides_the_rows_on_any_number_of_threads(resampler):
    X, y = table(a=5000, b=600)
    one, three, other = (
        resampler(random_state=seed, n_jobs=threads).fit_resample(X, y)[0]
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert np.array_equal(one, three)
    assert np.array_equal(one, other) == (resampler in {NearMiss, *CLEANERS})


@every_resampler
def test_weights_follow_their_rows_and_zero_weight_rows_are_ignored(resampler):
    X, y = table(a=90, b=30)
    weights = np.arange(len(y)) % 3 * 1.5
    X[weights == 0] *= 1000
    sampler = resampler(random_state=0)
    X_all, y_all, weights_all = sampler.fit_resample(X, y, weights)
    assert np.array_equal(weights_all, weights[sampler.sample_indices_])
    assert np.array_equal(y_all, y[sampler.sample_indices_])
    X_without, _ = sampler.fit_resample(X[weights > 0], y[weights > 0])
    assert np.array_equal(X_all, X_without)


def mixed_frame():
    X, y = table(no=40, yes=10)
    frame = pd.DataFrame(
        {
            "mass [kg]": np.where(X[:, 0] > 1.5, np.nan, X[:, 0]).astype(np.float32),
            "visits": np.arange(50),
            "grade": pd.Categorical(np.where(y == "yes", 7, 3)),
            "region": pd.Series(np.where(y == "yes", "NA", "007")).mask(X[:, 1] > 1),
            "member": X[:, 2] > 0,
            "seen": pd.date_range("2024-01-01", periods=50, tz="UTC"),
        }
    ).set_axis(range(100, 150))
    return frame, pd.Series(y, frame.index, name="churn")


@every_resampler
def test_a_data_frame_comes_back_with_its_columns_and_types(resampler):
    frame, labels = mixed_frame()
    X, y = resampler(random_state=0).fit_resample(frame, labels)
    interpolated = {"visits": float} if resampler in INTERPOLATORS else {}
    pd.testing.assert_series_equal(X.dtypes, frame.astype(interpolated).dtypes)
    assert y.name == "churn"
    assert X.index.equals(y.index)
    assert set(X["grade"][y == "yes"]) == {7}
    assert set(X["region"][y == "yes"].dropna()) == {"NA"}
    assert X["seen"].isin(frame["seen"]).all()


@every_resampler
def test_an_arrow_table_gives_the_same_rows_as_a_data_frame(resampler):
    frame, labels = mixed_frame()
    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    X, _ = resampler(random_state=0).fit_resample(arrow, labels.to_numpy())
    expected, _ = resampler(random_state=0).fit_resample(frame, labels)
    pd.testing.assert_frame_equal(X.to_pandas(), expected.reset_index(drop=True), check_dtype=False)


@every_resampler
@pytest.mark.parametrize("labels", [(False, True), (3, 7), ("no", "yes")])
def test_lists_come_back_as_lists_with_their_labels(resampler, labels):
    X, y = resampler().fit_resample(
        [[row] for row in range(20)], [labels[0]] * 14 + [labels[1]] * 6
    )
    assert isinstance(X, list)
    assert {(type(label), label) for label in y} == {(type(label), label) for label in labels}


@every_resampler
def test_works_in_an_imbalanced_learn_pipeline(resampler):
    X, y = table(a=30, b=600)
    pipeline = make_pipeline(resampler(random_state=0), LogisticRegression())
    plain, resampled = (
        cross_val_score(model, X, y, cv=3, scoring="balanced_accuracy").mean()
        for model in (LogisticRegression(), pipeline)
    )
    assert resampled > plain + (0 if resampler in CLEANERS else 0.1)


def encoded(frame, targets):
    schema = Schema.of_frame(frame)
    features = schema.encode(frame)[0]
    return schema, TrainingSet(features, np.array(targets), np.ones(len(frame)), 3, ("a", "b", "c"))


@every_resampler
def test_resampled_rows_survive_decoding_and_encoding(resampler):
    frame, labels = mixed_frame()
    schema, data = encoded(frame, (labels == "yes").astype(int))
    fold = data.take(np.arange(3, 50))
    features = resampler()._resample(fold, FitContext()).features
    decoded = schema.decode(features)
    np.testing.assert_array_equal(schema.encode(decoded)[0].values, features.values)
    assert decoded["seen"].to_pandas().isin(frame["seen"].dt.tz_localize(None)).all()


@every_resampler
@pytest.mark.parametrize("targets", [[0], [0, 0], [0, 2], [0, 0, 2], [0, 1, 0, 1, 0, 2]])
@pytest.mark.parametrize(
    "cells", [[1.0], [np.nan], [1, 5, np.nan, -1e308, 1e308], ["p", None, "q"]]
)
def test_a_tiny_fold_keeps_every_class(resampler, targets, cells):
    _, data = encoded(pd.DataFrame({"x": (cells * 6)[: len(targets)]}), targets)
    result = resampler()._resample(data, FitContext())
    assert set(result.targets) == set(targets)
    assert not np.isinf(result.features.values).any()


@pytest.mark.parametrize("resampler", [each for each in RESAMPLERS if hasattr(each, "scale")])
def test_units_matter_only_with_scaling_off(resampler):
    X, y = table(a=200, b=60)
    units = np.array([1, 1024, 1 / 64])
    for scale in (True, False):
        sampler = resampler(scale=scale, random_state=0)
        plain, stretched = sampler.fit_resample(X, y)[0], sampler.fit_resample(X * units, y)[0]
        assert np.array_equal(plain, stretched / units) == scale


@pytest.mark.parametrize(
    ("sampler", "sizes", "message"),
    [
        (SMOTE(), {"a": 9, "b": 1}, "class 'b' has 1 row, and SMOTE needs at least 2"),
        (SMOTE(sampling_strategy=0.5), {"a": 9, "b": 5, "c": 4}, "needs two classes"),
        (SMOTE(sampling_strategy="majority"), {"a": 9, "b": 4}, "one of 'auto', 'minority'"),
        (SMOTE(sampling_strategy={"z": 9}), {"a": 9, "b": 4}, "'z'"),
        (RandomOverSampler(sampling_strategy=0.2), {"a": 10, "b": 5}, "has 5 rows .* asks for 2"),
        (RandomUnderSampler(sampling_strategy={"a": 11}), {"a": 10, "b": 5}, "only drops rows"),
        (TomekLinks(sampling_strategy=["z"]), {"a": 9, "b": 4}, "'z'"),
        (NearMiss(version=4), {"a": 9, "b": 4}, "at most 3"),
        (RandomUnderSampler(), {"a": 10}, "only one class"),
    ],
)
def test_impossible_requests_are_refused(sampler, sizes, message):
    with pytest.raises(InputError, match=message):
        sampler.fit_resample(*table(**sizes))


@pytest.mark.parametrize("replacement", [False, True])
def test_under_sampling_repeats_rows_only_with_replacement(replacement):
    sampler = RandomUnderSampler(replacement=replacement, random_state=0)
    X, _ = sampler.fit_resample(*table(a=60, b=50))
    assert (len(np.unique(X, axis=0)) < 100) == replacement
