"""Per-row explanations: exact for sums of trees and for linear models, and otherwise sampled."""

import dataclasses

import numpy as np
import pytest
from scipy.special import expit, softmax

import woodlot
from tests.explain.models import COLUMNS, NEW_ROWS, ROWS, encoded, fitted, prepared
from tests.learners.factories import NAMES, make
from tests.trees.test_shap import shapley_values
from woodlot import InputError, WoodlotWarning
from woodlot.base.data import FeatureMatrix
from woodlot.explain.contributions import make_background
from woodlot.model import archive
from woodlot.transforms.calibration import Calibrated, SigmoidCalibrator

SAMPLED = {"AdaBoostRegressor", "StackingClassifier", "StackingRegressor", "VotingClassifier"}
TWO_CLASSES_ONLY = {"BalanceCascadeClassifier", "CostSensitiveAdaBoostClassifier"}


def check_explanations(model):
    """Assert that contributions sum to the model's output, for any batch size or thread count."""
    features = encoded(model)
    explanations, scored = (
        model.explain(features.values, n_threads=3).explanations(),
        model.score(features),
    )
    for row, each in enumerate(explanations):
        assert set(each.contributions) == set(COLUMNS)
        assert each.baseline + sum(each.contributions.values()) == pytest.approx(each.output)
        assert model.explain(encoded(model, [NEW_ROWS[row]]).values).explanations() == [each]
        if each.scale == "value":
            assert (each.label, each.output) == (None, pytest.approx(scored.predictions[row]))
            continue
        assert each.label == (model.target.positive_class or scored.predictions[row])
        classes, probability = model.target.classes, each.output
        if each.scale == "log_odds":
            probability = expit(each.output)
        elif each.scale == "softmax_score":
            values = features.values[row : row + 1]
            scores = [
                model.explainer.shap_values(values, at, None, 1).outputs[0] for at in range(3)
            ]
            probability = softmax(scores)[classes.index(each.label)]
            assert each.output == max(scores)
        assert probability == pytest.approx(scored.probabilities[row, classes.index(each.label)])
    return explanations[0].method


@pytest.mark.parametrize("name", NAMES)
def test_every_learner_is_explained(name):
    tasks = ["binary", "multiclass"] if name.endswith("Classifier") else ["regression"]
    for task in tasks[:1] if name in TWO_CLASSES_ONLY else tasks:
        method = check_explanations(fitted(make(name, max_trees=5), task))
        assert (method == "sampled") == (name in SAMPLED)


@pytest.mark.parametrize(
    ("name", "member", "method"),
    [
        ("BaggingRegressor", "LinearRegressor", "linear"),
        ("BaggingRegressor", "ExtremeBoostingRegressor", "tree_shap"),
        ("BaggingClassifier", "ExtremeBoostingClassifier", "sampled"),
        ("VotingClassifier", "RandomForestClassifier", "tree_shap"),
    ],
)
def test_an_average_is_exact_where_its_members_add_up(name, member, method):
    if name == "VotingClassifier":
        members = [make(member, 3), make("DecisionTreeClassifier")]
        learner = make(name, estimators=members, weights=[3, 1])
    else:
        learner = make(name, 3, estimator=make(member, 3), bootstrap_features=True)
    task = "binary" if name.endswith("Classifier") else "regression"
    assert check_explanations(fitted(learner, task)) == method


def test_rotations_and_hard_votes_are_sampled_and_survive_a_reload():
    rotated = fitted(make("DecisionTreeClassifier"), "binary", rotates=True)
    for model in (rotated, fitted(make("VotingClassifier", voting="hard"), "multiclass")):
        assert check_explanations(model) == "sampled"
        loaded = woodlot.Model(archive.from_bytes(archive.to_bytes(model)))
        with pytest.warns(WoodlotWarning, match="estimates"):
            assert (
                loaded.explain(ROWS[:2])
                == model.explain(encoded(model, ROWS[:2]).values).explanations()
            )


def test_explanations_ignore_calibration():
    model = fitted(make("ExtremeBoostingClassifier", 5), "binary")
    wrapped = Calibrated(model.predictor, SigmoidCalibrator.prior_correction(np.array([1.0, 9.0])))
    calibrated = dataclasses.replace(model, predictor=wrapped)
    assert woodlot.Model(calibrated).explain(ROWS[:3]) == woodlot.Model(model).explain(ROWS[:3])
    assert calibrated.tree(0).as_json() == model.tree(0).as_json()


def test_a_linear_contribution_is_the_slope_times_the_distance_from_the_mean():
    rows = [{"a": a, "b": a * 7 % 11, "spend": 3.5 * a - a * 7 % 11} for a in range(41)]
    model = fitted(woodlot.LinearRegressor(alpha=1e-9), "regression", rows=rows, columns=["a", "b"])
    found = woodlot.Model(model).explain([{"a": 30, "b": 0}])[0].contributions
    assert found == pytest.approx({"a": 35, "b": np.mean([row["b"] for row in rows])})


def test_sampling_comes_close_to_trying_every_coalition():
    model = fitted(make("StackingRegressor"), "regression")
    row, feature_columns = encoded(model).values[0], model.schema.feature_columns

    def coalition_value(known):
        mixed = np.where(np.isin(feature_columns, known), row, model.background)
        return model.predictor.predict(mixed).mean()

    exact = dict(zip(COLUMNS, shapley_values(coalition_value, len(COLUMNS)), strict=True))
    assert max(map(abs, exact.values())) > 0.3
    assert model.explain(encoded(model).values).explanations()[0].contributions == pytest.approx(
        exact, abs=0.03
    )


def test_background_rows_copy_no_training_row_but_keep_their_distribution():
    random = np.random.default_rng(0)
    values = random.normal(size=(500, 4))
    values[:, 1] += 3 * values[:, 0]
    background = make_background(FeatureMatrix(values, np.zeros(4, np.int64)), range(4))
    assert (background[:, None] == values).sum(axis=2).max() <= 2
    assert background.mean(axis=0) == pytest.approx(values.mean(axis=0), abs=0.15)
    assert np.corrcoef(background.T)[0, 1] > 0.85
    assert fitted(make("RandomForestRegressor", 2), "regression").background is None


@pytest.mark.filterwarnings("ignore:this model is not a sum")
def test_a_saved_estimator_asks_for_the_background_that_it_lacks(tmp_path):
    data = prepared(ROWS, "spend", ["income", "member"])[0]
    X = data.features.values
    woodlot.save(make("StackingRegressor").fit(X, data.targets), tmp_path / "model")
    model = woodlot.load(tmp_path / "model")
    with pytest.raises(InputError, match="`background`"):
        model.explain(X[:1])
    assert model.explain(X[:1], background=X)[0].output == model.predict(X[:1])[0]


@pytest.mark.parametrize("corrupt", [lambda rows: rows[:, 1:], lambda rows: rows + 0.5])
def test_a_damaged_background_is_refused(corrupt):
    model = fitted(make("AdaBoostRegressor", 2), "regression")
    damaged = dataclasses.replace(model, background=corrupt(model.background))
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(archive.to_bytes(damaged))
