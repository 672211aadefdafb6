"""Every kind of model, under onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest

import woodlot
from tests.explain.models import COLUMNS, ROWS, encoded, fitted
from tests.learners.factories import make
from tests.model.onnx_runtime import Runtime, assert_agrees
from tests.tables import TASKS
from tests.training.tables import customers, rows_of, trained
from woodlot.model.onnx import to_onnx
from woodlot.training.catalogue import ALGORITHMS
from woodlot.transforms.calibration import Calibrated, IsotonicCalibrator, SigmoidCalibrator

WITHOUT_EXP = {"decision_tree", "random_forest", "extra_trees", "balanced_random_forest", "bagging"}


def _messy_row(random):
    row = {name: ROWS[random.integers(len(ROWS))][name] for name in COLUMNS}
    row["plan"] = random.choice([row["plan"], "unheard of", "N/A"], p=[0.7, 0.2, 0.1])
    return {name: None if random.random() < 0.15 else cell for name, cell in row.items()}


MESSY_ROWS = [*ROWS, *(_messy_row(np.random.default_rng(seed)) for seed in range(200))]


def learner(prefix, task, **parameters):
    return make(prefix + ("Regressor" if task == "regression" else "Classifier"), 8, **parameters)


@pytest.mark.parametrize(
    ("algorithm", "task"),
    [(name, task) for name, entry in ALGORITHMS.items() for task in entry.learners],
)
def test_every_algorithm_predicts_what_we_do(algorithm, task):
    model = fitted(make(ALGORITHMS[algorithm].learners[task].__name__, 12), task)

    assert_agrees(model, MESSY_ROWS, exactly=algorithm in WITHOUT_EXP)


@pytest.mark.parametrize("task", TASKS)
def test_nested_learners_on_rotated_and_drawn_features(task):
    patches = learner("Bagging", task, estimator=learner("Linear", task), max_features=0.5)
    members = [patches, learner("AdaBoost", task)]
    vote = learner("Voting", task, estimators=members, weights=[0.3, 0.7])
    final_estimator = learner("DecisionTree", task, max_depth=5)
    stack = learner(
        "Stacking", task, estimators=[vote], final_estimator=final_estimator, passthrough=True
    )

    assert_agrees(fitted(stack, task, rotates=True), MESSY_ROWS)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_tied_vote_goes_to_the_first_class(task):
    model = fitted(learner("Voting", task, voting="hard"), task)

    scored = assert_agrees(model, MESSY_ROWS, exactly=True)

    assert (scored.probabilities == 0.5).any()


@pytest.mark.parametrize("target", ["churn", "tier"])
@pytest.mark.parametrize("calibration", ["none", "prior", "sigmoid", "isotonic"])
def test_calibration_and_the_threshold_of_class_costs_are_included(target, calibration):
    labels = sorted(set(customers()[target]))
    costs = {label: 1 + index for index, label in enumerate(labels)}
    choices = {"algorithm": "extra_trees", "params": {"n_estimators": 4, "class_weight": costs}}
    result = trained(
        customers(),
        target=target,
        features=["income", "plan"],
        calibration=calibration,
        validation={"method": "holdout"},
        **choices,
    )

    scored = assert_agrees(result.model, rows_of(customers(900)))

    assert target == "tier" or (scored.scores == scored.threshold).any()


def test_a_tied_vote_reaches_its_own_calibrated_score():
    model, random = fitted(make("RandomForestClassifier", 2), "binary"), np.random.default_rng(0)
    for _ in range(25):
        calibrator = SigmoidCalibrator(1e-3, random.uniform(0.2, 5), random.normal(size=2))
        threshold = calibrator.predict(np.full((1, 2), 0.5))[0, model.target.positive_index]
        tied = replace(
            model, predictor=Calibrated(model.predictor, calibrator), threshold=threshold
        )

        assert (assert_agrees(tied, MESSY_ROWS[:60]).scores == threshold).any()


def test_an_isotonic_curve_is_flat_beyond_its_ends_and_may_jump():
    model = fitted(make("RandomForestClassifier", 8), "binary")
    knots = np.array([[0.25, 0.5, 0.5, 0.8], [0.1, 0.3, 0.6, 0.9]]), np.array([[0.5], [0.4]])

    assert_agrees(
        replace(model, predictor=Calibrated(model.predictor, IsotonicCalibrator(knots))), ROWS
    )


@pytest.mark.parametrize("positive_index", [0, 1])
def test_a_score_on_the_threshold_is_positive_and_one_just_under_is_not(positive_index):
    model = fitted(make("RandomForestClassifier", min_samples_leaf=7), "binary")
    model.target.positive_index = positive_index
    score = model.score(encoded(model, ROWS)).scores[0]

    on, under = (
        assert_agrees(replace(model, threshold=each), ROWS, exactly=True).predictions[0]
        for each in (score, np.nextafter(score, 2))
    )

    assert on == model.target.positive_class != under


@pytest.mark.parametrize("task", TASKS)
def test_a_tree_may_be_one_leaf(task):
    model = fitted(learner("DecisionTree", task, min_samples_split=len(ROWS) + 1), task)

    assert model.depth == 0
    assert_agrees(model, MESSY_ROWS, exactly=True)


def test_the_last_round_of_trees_may_lack_some_classes():
    model = fitted(make("ExtremeBoostingClassifier", 3), "multiclass")
    shortened = replace(model.predictor, trees=model.predictor.trees.take(np.arange(7)))

    assert_agrees(replace(model, predictor=shortened), MESSY_ROWS)


def test_a_row_does_not_depend_on_the_size_of_its_batch():
    """With so many trees, the largest batch takes several blocks, and leaves the last one short."""
    model = fitted(woodlot.ExtraTreesClassifier(n_estimators=900, max_depth=2), "multiclass")
    rows = (MESSY_ROWS * 3)[:1001]
    runtime, ours = Runtime(to_onnx(model)), model.score(encoded(model, rows))

    for size in (0, 1, 2, len(rows)):
        theirs = runtime.run(rows[:size])
        assert theirs["prediction"].tolist() == ours.predictions[:size]
        np.testing.assert_array_equal(
            theirs["probabilities"], ours.probabilities[:size], strict=True
        )
