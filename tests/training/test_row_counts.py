"""A `sampling_strategy` of row counts treats a fold as it treats the whole table."""

import numpy as np
import pytest

from tests.training.tables import planned, trained
from woodlot import RandomOverSampler, RandomUnderSampler
from woodlot.context import FitContext

COLUMNS = {"x": np.random.default_rng(0).normal(size=500), "y": ["rare"] * 100 + ["common"] * 400}


@pytest.mark.parametrize(
    ("name", "counts"),
    [("random_over", {"rare": 400}), ("smote", {"rare": 400}), ("random_under", {"common": 100})],
)
def test_folds_have_the_class_balance_of_the_served_model(name, counts):
    outcome = trained(
        COLUMNS,
        target="y",
        algorithm="decision_tree",
        params={"min_samples_split": 10_000},  # One leaf, which holds the classes' shares.
        resampler={"name": name, "params": {"sampling_strategy": counts}},
        calibration="none",
    )
    assert outcome.scores.scores == pytest.approx(0.5)
    assert outcome.model.tree(0).nodes[0].weight == 2 * sum(counts.values())


@pytest.mark.parametrize("algorithm", ["balanced_random_forest", "rusboost", "easy_ensemble"])
def test_a_count_that_suits_the_table_suits_its_inner_folds(algorithm):
    params = {"n_estimators": 3, "sampling_strategy": {"rare": 100, "common": 150}}
    assert len(trained(COLUMNS, target="y", algorithm=algorithm, params=params).scores.row) == 500


@pytest.mark.parametrize(
    ("sampler", "sizes"),
    [
        (RandomOverSampler(sampling_strategy={"rare": 300, "common": 400}), [200, 30]),
        (RandomUnderSampler(sampling_strategy={"rare": 2, "common": 100}), [50, 1]),
    ],
)
def test_a_part_of_a_part_scales_each_class_by_its_own_share(sampler, sizes):
    part = planned(COLUMNS, target="y").data.take(np.arange(80, 500)).take(np.arange(10, 220))
    sampler._check_data(part)
    assert np.bincount(sampler._resample(part, FitContext()).targets).tolist() == sizes
