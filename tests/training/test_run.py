import json

import numpy as np
import pytest

from tests.evaluation.oracle import assert_report_matches_scikit_learn
from tests.training.tables import codes, customers, served_on, trained
from woodlot.base.context import FitContext
from woodlot.evaluation import build_report
from woodlot.model import archive
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS

FEATURES = ["income", "plan"]
HOLDOUT = {"method": "holdout", "test_size": 0.3}
TREE = {"algorithm": "decision_tree", "features": FEATURES}


@pytest.mark.parametrize(
    ("algorithm", "task"),
    [(name, task) for name, entry in ALGORITHMS.items() for task in entry.learners],
)
def test_each_algorithm_learns_and_its_resolved_request_gives_the_same_model(algorithm, task):
    target, metric, floor = {
        "binary": ("churn", "roc_auc", 0.75),
        "multiclass": ("tier", "accuracy", 0.6),
        "regression": ("spend", "r2", 0.65),
    }[task]
    columns = customers() | {"w": np.arange(300) % 4 / 2}
    fields = {"features": FEATURES, "weight": "w", "validation": HOLDOUT, "seed": 7}
    result = trained(columns, target=target, algorithm=algorithm, **fields)
    report = build_report(result.scores).model_dump(exclude_unset=True)
    assert report["metrics"][metric] > floor
    assert_report_matches_scikit_learn(report, result.scores.to_table().to_pylist())

    request = json.loads(json.dumps(result.model.request))
    again = trained(columns, FitContext(n_threads=3), **request)
    assert again.model.request == request
    if objective := result.model.objective:  # It is now asked for, so only the reason may differ.
        again.model.objective["reason"] = objective["reason"]
    assert archive.to_bytes(again.model) == archive.to_bytes(result.model)


def test_without_a_refit_the_evaluated_model_is_served():
    columns, threshold = customers(), {"method": "fixed", "value": 0.2}
    fields = {"target": "churn", "validation": HOLDOUT, "params": {"max_depth": 3}}
    result = trained(columns, threshold=threshold, refit=False, **fields, **TREE)
    scored, items = served_on(result, columns), result.scores.to_table().to_pydict()
    assert len(items["row"]) == 90
    assert items["score"] == scored.scores[items["row"]].tolist()
    assert items["predicted"] == ["gone" if score >= 0.2 else "stayed" for score in items["score"]]
    assert result.model.threshold == build_report(result.scores).threshold == 0.2


@pytest.mark.parametrize(
    ("fields", "saw_all_rows"),
    [
        ({"validation": HOLDOUT}, True),
        ({"validation": {"method": "time"}}, True),
        ({"validation": HOLDOUT, "refit": False}, False),
        ({"validation": HOLDOUT | {"refit": True}}, True),
        ({"validation": {"method": "kfold", "folds": 2}}, True),
        ({"validation": {"refit": False}}, False),
    ],
)
def test_refitting_uses_all_rows_and_never_touches_the_report(fields, saw_all_rows):
    columns = customers()
    result = trained(columns, target="tier", **TREE, **fields)
    assert (served_on(result, columns).predictions == columns["tier"].tolist()) == saw_all_rows
    assert build_report(result.scores).metrics["accuracy"] < 0.9


def test_repeated_kfold_scores_each_dataset_row_once_per_repeat():
    columns, reported = customers(60), []
    columns["spend"] = [None, *columns["spend"][1:]]
    context = FitContext(on_progress=lambda done, stage: reported.append((done, stage)))
    validation = {"method": "kfold", "folds": 3, "repeats": 2}
    scores = trained(columns, context, target="spend", validation=validation, **TREE).scores

    assert scores.row.tolist() == [*range(1, 60)] * 2
    assert scores.actual.tolist() == columns["spend"][1:] * 2
    assert scores.repeat.tolist() == [0] * 59 + [1] * 59
    assert scores.fold[:59].tolist() != scores.fold[59:].tolist()
    assert scores.validation.model_dump().items() >= (validation | {"rows": 59}).items()
    progress, stages = zip(*reported, strict=True)
    assert list(progress) == sorted(progress)
    assert (progress[0], progress[-1]) == (0, 1)
    assert list(dict.fromkeys(stages))[-2:] == ["repeat 2 of 2, fold 3 of 3", "fitting on all rows"]


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize(
    "learner",
    [
        {"algorithm": "random_forest", "params": {"n_estimators": 30}},
        {
            "algorithm": "extreme_boosting",
            "params": {"n_estimators": 15, "early_stopping_rounds": 3},
        },
    ],
)
def test_resampling_noise_does_not_look_like_skill(resampler, learner):
    aucs = []
    # Calibration takes five more fits a fold, and its rows are chosen alike for every resampler.
    learner = learner | {"calibration": "auto" if resampler == "smote" else "none"}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        columns = dict(zip("abcde", rng.normal(size=(5, 300)), strict=True))
        columns["y"] = np.arange(300) < 15
        result = trained(columns, target="y", resampler=resampler, seed=seed, **learner)
        assert result.scores.row.tolist() == list(range(300))
        aucs.append(build_report(result.scores).metrics["roc_auc"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("resampler", ["random_over", "smote", "random_under"])
def test_the_resampler_reaches_the_learner_and_its_shift_is_undone_or_announced(resampler):
    columns = {"x": [1.5] * 1000, "y": np.arange(1000) < 20}
    fields = {"target": "y", "algorithm": "decision_tree", "resampler": resampler}
    shifted, calibrated = trained(columns, calibration="none", **fields), trained(columns, **fields)
    assert set(shifted.scores.scores) == {0.5}
    assert "shifted_probabilities" in codes(shifted)
    assert calibrated.scores.scores == pytest.approx(0.02, abs=0.002)
    assert "shifted_probabilities" not in codes(calibrated)


def test_six_positives_in_three_folds_lower_k():
    columns = {"x": np.arange(60) / 7, "y": np.arange(60) < 6}
    validation = {"method": "kfold", "folds": 3}
    fields = {"algorithm": "decision_tree", "resampler": "smote", "validation": validation}
    result = trained(columns, target="y", **fields)
    assert (
        "True had 4 training rows" in result.warnings[codes(result).index("k_lowered")]["message"]
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_smallest_table_trains(algorithm):
    columns = {"x": [1.5, 2.5, 3.5, 4.5], "y": ["no", "no", "yes", "yes"]}
    result = trained(columns, target="y", algorithm=algorithm, resampler="smote")
    assert result.scores.row.tolist() == [0, 1, 2, 3]


def test_a_spent_time_limit_stops_boosting_with_a_warning(monkeypatch):
    monkeypatch.setattr("woodlot.training.run.MIN_SECONDS", 1e6)  # Kernels may have to load.
    fields = {"algorithm": "extreme_boosting", "params": {"n_estimators": 100_000}}
    result = trained(customers(), target="churn", features=FEATURES, time_limit=1e-9, **fields)
    assert "time_limit_reached" in codes(result)
    assert len(result.scores.row) == 300


def test_a_refit_that_runs_out_of_time_leaves_the_measured_model():
    fields = {"algorithm": "gradient_boosting", "features": FEATURES, "validation": HOLDOUT}
    result = trained(customers(), target="churn", time_limit=1e-9, **fields)
    served = served_on(result, customers()).scores[result.scores.row]
    assert served == pytest.approx(result.scores.scores_of(result.scores.positive_index))
    assert any("last measured is served" in each["message"] for each in result.warnings)


@pytest.mark.parametrize("algorithm", ["auto", "extreme_boosting", "linear"])
def test_weights_that_sum_to_one_train_like_no_weights(algorithm):
    columns = customers(256) | {"w": [1 / 256] * 256}
    fields = {"target": "churn", "features": FEATURES, "algorithm": algorithm}
    plain = trained(columns, validation=HOLDOUT, **fields)
    weighted = trained(columns, validation=HOLDOUT, weight="w", **fields)
    assert weighted.scores.scores.tolist() == plain.scores.scores.tolist()
