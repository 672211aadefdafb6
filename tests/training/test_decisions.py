"""Calibration and thresholds."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, precision_recall_curve

from tests.training.tables import codes, customers, rows_of, served_on, trained
from woodlot.evaluation import build_report
from woodlot.model import archive
from woodlot.transforms.calibration import IsotonicCalibrator, SigmoidCalibrator

FOREST = {"algorithm": "random_forest", "params": {"n_estimators": 20, "min_samples_leaf": 5}}
BOOSTING = {"algorithm": "extreme_boosting", "params": {"n_estimators": 60, "max_depth": 2}}
LINEAR = {"algorithm": "linear"}
BALANCED = LINEAR | {"params": {"class_weight": "balanced"}}
COSTS = {"class_weight": {"true": 20}}
HALF = {"method": "holdout", "test_size": 0.5}


def fraud(size=6000, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, size))
    return {"a": a, "b": b, "y": rng.random(size) < expit(2 * a + b - 4.5)}


def with_params(learner, **params):
    return learner | {"params": learner["params"] | params}


@pytest.mark.parametrize(
    "fields",
    [
        FOREST | {"resampler": "smote"},
        FOREST | {"resampler": "random_under", "calibration": "isotonic"},
        with_params(FOREST, class_weight="balanced"),
        with_params(BOOSTING, scale_pos_weight=20),
        FOREST | {"algorithm": "balanced_random_forest"},
        {"algorithm": "rusboost", "params": {"n_estimators": 10}},
        {"algorithm": "cost_sensitive_adaboost", "params": {"n_estimators": 10}},
        {
            "algorithm": "voting",
            "params": {"estimators": [with_params(BOOSTING, class_weight={"true": 9})]},
        },
        {"algorithm": "linear", "resampler": "random_over", "calibration": "prior"},
    ],
)
def test_probabilities_are_real_again_and_keep_their_order(fields):
    columns, fields = fraud(15_000), fields | {"refit": False}
    result = trained(columns, target="y", validation=HALF, **fields)
    raw = trained(columns, target="y", validation=HALF, **fields | {"calibration": "none"}).scores
    scores, rate = result.scores, columns["y"].mean()
    assert raw.scores.mean() > 1.3 * rate
    assert scores.scores.mean() == pytest.approx(rate, rel=0.2)
    assert (np.diff(scores.scores[np.argsort(raw.scores)]) >= -1e-12).all()

    model = archive.from_bytes(archive.to_bytes(result.model))
    served = model.score(model.schema.encode_rows(rows_of(columns))[0])
    assert served.scores[scores.row].tolist() == scores.scores.tolist()
    assert served.predictions == (served.scores >= model.threshold).tolist()


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("stacking", {"estimators": [BALANCED], "cv": 2}),
        ("stacking", {"estimators": [LINEAR], "final_estimator": BALANCED, "cv": 2}),
        ("voting", {"estimators": [BALANCED, LINEAR], "weights": [1, 0]}),
        ("bagging", {"estimator": BALANCED, "n_estimators": 2}),
    ],
)
def test_priors_are_corrected_for_the_members_that_determine_the_output(algorithm, params):
    columns = fraud()
    fields = {"algorithm": algorithm, "params": params, "target": "y", "validation": HALF}
    scores = trained(columns, calibration="prior", **fields).scores.scores
    assert scores.mean() == pytest.approx(columns["y"].mean(), rel=0.2)
    assert trained(fraud(600), **fields).model.request["calibration"] == "sigmoid"


@pytest.mark.parametrize(
    "learner", [with_params(BOOSTING, scale_pos_weight=20), LINEAR | {"params": COSTS}]
)
def test_class_costs_keep_their_operating_point(learner):
    fields = {"target": "y", "validation": HALF, "refit": False, **learner}
    scores = trained(fraud(), **fields).scores
    raw = trained(fraud(), calibration="none", **fields).scores
    assert raw.threshold == 0.5 > 2 * scores.threshold
    assert scores.predicted.tolist() == raw.predicted.tolist()


def test_balanced_classes_without_rebalancing_are_not_calibrated():
    columns = fraud(1000)
    model = trained(columns | {"y": columns["a"] > 0}, target="y", **FOREST).model
    assert (model.request["calibration"], model.threshold) == ("none", 0.5)


@pytest.mark.parametrize("is_rare_positive", [True, False])
def test_by_default_a_rare_class_is_found(is_rare_positive):
    def loans(size, seed):
        random = np.random.default_rng(seed)
        risk = random.normal(size=size)
        return {"risk": risk, "y": random.random(size) < expit(risk - 3.4)}

    result = trained(loans(4000, 0), target="y", positive_class=is_rare_positive, **LINEAR)
    new = loans(20_000, 1)
    served = served_on(result, new)
    precision, recall, _ = precision_recall_curve(new["y"], served.probabilities[:, 1])
    best = np.nanmax(2 * precision * recall / (precision + recall + 1e-12))
    assert served.probabilities[:, 1].max() < 0.7
    assert f1_score(new["y"], served.predictions) > 0.9 * best


@pytest.mark.parametrize("fields", [{}, {"resampler": "smote"}, FOREST | {"resampler": "smote"}])
def test_a_refitted_model_raises_as_many_alerts_as_its_report(fields):
    goal, rates = {"method": "alert_rate", "value": 0.1}, []
    for seed in range(3):
        request = {"threshold": goal, "validation": {"method": "holdout"}, "seed": seed}
        result = trained(fraud(3400, seed), target="y", **request, **fields)
        assert result.scores.predicted.mean() == pytest.approx(0.1, abs=0.01)
        rates.append(np.mean(served_on(result, fraud(10_000, 9)).predictions))
    assert np.mean(rates) == pytest.approx(0.1, abs=0.025)


def test_a_goal_holds_where_the_folds_chose_other_candidates_than_the_served_one():
    """Both are as good as each other, and AdaBoost's scores lie much nearer to 0.5."""
    candidates = [BOOSTING, {"algorithm": "adaboost", "params": {"n_estimators": 30}}]
    goal, n_mixed = {"method": "alert_rate", "value": 0.1}, 0
    for seed in range(3):
        result = trained(fraud(1500, seed), target="y", threshold=goal, candidates=candidates)
        n_mixed += len({each.candidate["algorithm"] for each in result.scores.folds}) > 1
        rate = np.mean(served_on(result, fraud(10_000, 9)).predictions)
        assert rate == pytest.approx(0.1, abs=0.03)
    assert n_mixed


def test_one_threshold_gives_the_counts_and_is_served():
    result = trained(fraud(2000), target="y", threshold={"method": "youden"}, **FOREST)
    report = build_report(result.scores)
    typed = build_report(result.scores, threshold=result.model.threshold)
    assert report.confusion_matrix == typed.confusion_matrix
    assert {each.threshold for each in report.per_fold} == {result.model.threshold}


@pytest.mark.parametrize("calibration", ["auto", "prior", "isotonic"])
def test_several_classes_get_real_frequencies_and_the_most_probable_label(calibration):
    columns = customers(3000)
    columns["y"] = np.array(["low", "mid", "top"])[np.digitize(columns["spend"], [-3, 3.5])]
    fields = {"target": "y", "features": ["income"], "algorithm": "linear", "validation": HALF}
    scores = trained(columns, resampler="smote", calibration=calibration, **fields).scores
    assert scores.scores.mean(axis=0) == pytest.approx(np.bincount(scores.actual) / 1500, rel=0.2)
    assert scores.predicted.tolist() == scores.scores.argmax(axis=1).tolist()


@pytest.mark.parametrize("costs", [{"top": 20}, {"top": 20, "middle": 20}])
def test_costs_of_several_classes_decide_the_label(costs):
    columns = customers(1500)
    fields = {"target": "tier", "features": ["income"], "algorithm": "linear"}
    costly = trained(columns, params={"class_weight": costs}, **fields)
    plain = trained(columns, **fields)
    assert costly.model.decision_rule == "class_costs"
    labels = [served_on(each, columns).predictions for each in (costly, plain)]
    assert np.isin(labels[0], list(costs)).sum() > 1.3 * np.isin(labels[1], list(costs)).sum()


@pytest.mark.parametrize("kind", [SigmoidCalibrator, IsotonicCalibrator])
@pytest.mark.parametrize("size", [50_000, 250_000])
def test_a_calibrator_recovers_a_known_distortion(kind, size):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-2, 1.5, size)
    targets = (rng.random(size) < expit(log_odds)).astype(int)
    outputs = expit((0.5 * log_odds + 1)[:, None] * [-1, 1])
    calibrated = kind.fit(outputs, targets, rng.exponential(size=size)).predict(outputs)
    assert np.abs(calibrated[:, 1] - expit(log_odds)).mean() < 0.01


@pytest.mark.parametrize(
    ("goal", "metric", "expected"),
    [
        ({"method": "min_recall", "value": 0.8}, "recall", 0.8),
        ({"method": "min_precision", "value": 0.5}, "precision", 0.5),
        ({"method": "alert_rate", "value": 0.1}, "flagged", 0.1),
    ],
)
def test_a_goal_holds_on_held_out_rows(goal, metric, expected):
    result = trained(fraud(), target="y", threshold=goal, **BOOSTING)
    report = build_report(result.scores)
    metrics = report.metrics | {"flagged": result.scores.predicted.mean()}
    assert metrics[metric] == pytest.approx(expected, rel=0.1)
    assert report.threshold == result.model.threshold
    assert report.threshold_choice.met


def test_costs_and_beta_move_the_threshold():
    def served(**goal):
        return trained(fraud(), target="y", algorithm="linear", threshold=goal)

    cost = served(method="cost", false_positive=1, false_negative=9)
    assert cost.model.threshold == pytest.approx(0.1, abs=0.04)
    keen, wary = served(method="f_beta", beta=3), served(method="f_beta", beta=0.5)
    assert served(method="youden").model.threshold < 0.1 < wary.model.threshold
    assert keen.model.threshold < 0.15 < wary.model.threshold
    assert build_report(keen.scores).beta == 3


def test_a_goal_that_cannot_be_met_gives_a_warning():
    columns = {"x": np.arange(400) % 2 * 1.5, "y": np.arange(400) % 5 == 0}
    goal = {"method": "min_precision", "value": 0.9}
    result = trained(columns, target="y", threshold=goal, **FOREST)
    assert "threshold_not_met" in codes(result)
    assert not build_report(result.scores).threshold_choice.met


def test_held_out_labels_do_not_affect_their_own_scores():
    columns = fraud(1500)
    fields = {
        "target": "y",
        "validation": {"method": "time"},
        "candidates": [FOREST | {"resampler": "smote"}, BOOSTING],
        "calibration": "isotonic",
        "threshold": {"method": "f_beta"},
        "positive_class": True,
    }
    first = trained(columns, **fields).scores
    columns["y"][1200:] ^= True
    second = trained(columns, **fields).scores
    assert first.scores.tolist() == second.scores.tolist()
