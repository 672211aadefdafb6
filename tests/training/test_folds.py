"""Jobs whose folds also tune the booster."""

import time
from dataclasses import replace

import numpy as np
import pytest

from tests.training.tables import codes, customers, planned, served_on, trained
from tests.training.test_time_limit import StopsAfter
from woodlot.base.context import FitContext
from woodlot.evaluation import build_report
from woodlot.evaluation.splits import kfold
from woodlot.learners.boosting.blend_weights import fit_weights
from woodlot.learners.boosting.forest_member import ForestMember
from woodlot.learners.boosting.members import BoostedMember, Fold
from woodlot.learners.boosting.second_order import RANDOMISED
from woodlot.model import archive
from woodlot.objectives.classification import BinaryLogLoss
from woodlot.training import train

ROWS = customers(600)
CHURN = {"target": "churn", "features": ["income", "plan"]}
SHARED = "fitting 5 folds"


def with_progress(columns, **fields):
    reported = []
    context = FitContext(on_progress=lambda done, stage: reported.append((done, stage)))
    return trained(columns, context, **fields), *zip(*reported, strict=True)


@pytest.mark.parametrize(
    ("target", "metric", "floor"),
    [("churn", "roc_auc", 0.95), ("tier", "accuracy", 0.75), ("spend", "r2", 0.85)],
)
def test_each_row_is_scored_once_and_threads_do_not_change_the_model(target, metric, floor):
    fields = CHURN | {"target": target}
    result, done, stages = with_progress(ROWS, **fields)

    assert list(dict.fromkeys(stages))[-2:] == [SHARED, "fitting on all rows"]
    assert done[-1] == 1
    assert sorted(result.scores.to_table()["row"].to_pylist()) == list(range(600))
    assert build_report(result.scores).metrics[metric] > floor
    on_threads = trained(ROWS, FitContext(n_threads=3), **fields)
    assert archive.to_bytes(on_threads.model) == archive.to_bytes(result.model)


@pytest.mark.parametrize(
    "fields",
    [
        {"validation": {"method": "time", "folds": 5}},
        {"validation": {"method": "kfold", "folds": 2}},
        {"calibration": "sigmoid"},
        {"resampler": "random_under", "calibration": "none"},
    ],
)
def test_other_jobs_tune_inside_each_fold(fields):
    _, _, stages = with_progress(ROWS, algorithm="extreme_boosting", **CHURN, **fields)
    assert any(stage.startswith("fold 2 of") for stage in stages)


def test_a_folds_own_rows_choose_none_of_its_settings():
    data, objective, context = planned(ROWS, **CHURN).data, BinaryLogLoss(), FitContext()
    folds = [Fold(data.take(rows), data.take(held)) for rows, held in kfold(data, 5, seed=0)]
    wrong = replace(folds[0].validation, targets=np.roll(folds[0].validation.targets, 1))
    altered = [Fold(folds[0].training, wrong), *folds[1:]]
    # At this rate the folds overfit within the patience, so the stop hides no one's best round.
    members = BoostedMember(replace(RANDOMISED, learning_rate=0.5)), ForestMember()

    trials, on_altered = (
        [member.cross_validate(objective, each, [], context, True) for member in members]
        for each in (folds, altered)
    )
    weights = [fit_weights(trials, objective, each, context, True) for each in (folds, altered)]

    for index, is_same in [(0, True), (1, False)]:
        (boosted, forest), (new_boosted, new_forest) = (
            [trial.fold_members[index] for trial in each] for each in (trials, on_altered)
        )
        assert (boosted.n_rounds == new_boosted.n_rounds) == is_same
        assert (forest.scale == new_forest.scale) == is_same
        assert np.array_equal(weights[0][index][0], weights[1][index][0]) == is_same


def test_noise_is_reported_as_noise():
    aucs = []
    for seed in range(6):
        columns = dict(zip("abcde", np.random.default_rng(seed).normal(size=(5, 500)), strict=True))
        result = trained(columns | {"y": np.arange(500) < 200}, target="y", seed=seed)
        aucs.append(build_report(result.scores).metrics["roc_auc"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.2, 0.75])
def test_a_job_that_runs_out_of_time_says_so_and_serves_a_model(fraction, monkeypatch):
    plan = planned(ROWS, **CHURN)
    clock = StopsAfter(monkeypatch, fraction)

    result = train(plan, FitContext(deadline=time.monotonic() + 1e5, on_progress=clock))

    assert "time_limit_reached" in codes(result)
    scores, is_gone = served_on(result, ROWS).scores, ROWS["churn"] == "gone"
    assert scores[is_gone].mean() > scores[~is_gone].mean()
