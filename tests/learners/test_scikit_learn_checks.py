"""scikit-learn's own checks of an estimator, on every learner."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from tests.learners.factories import NAMES, make

_WEIGHT_EQUIVALENCE = "check_sample_weight_equivalence_on_dense_data"
_DRAWS = {_WEIGHT_EQUIVALENCE: "a row of weight 2 is drawn as one, and two copies one by one"}
_SPLITS = {_WEIGHT_EQUIVALENCE: "a row of weight 2 is in one inner fold; two copies may be in two"}
_TIES = {_WEIGHT_EQUIVALENCE: "rounding decides between tied splits; only rows of weight 0 differ"}
_OWN_FOLDS = {_WEIGHT_EQUIVALENCE: "the check passes a list of splits, which `cv` does not take"}
_REWEIGHTS = {
    "check_class_weight_classifiers": "class weights are only the first round's; given them as "
    "row weights, scikit-learn's AdaBoost predicts the favoured class just as often"
}

EXPECTED_FAILURES = {
    "AdaBoostClassifier": _TIES | _REWEIGHTS,
    "AdaBoostRegressor": _DRAWS,
    "AutoClassifier": _SPLITS,
    "AutoRegressor": _SPLITS,
    "BaggingClassifier": _DRAWS,
    "BaggingRegressor": _DRAWS,
    "BalanceCascadeClassifier": _DRAWS,
    "BalancedRandomForestClassifier": _DRAWS,
    "EasyEnsembleClassifier": _DRAWS,
    "GradientBoostingClassifier": _TIES,
    "RUSBoostClassifier": _DRAWS,
    "RandomForestClassifier": _DRAWS,
    "RandomForestRegressor": _DRAWS,
    "StackingClassifier": _OWN_FOLDS,
    "StackingRegressor": _OWN_FOLDS,
}


# The checks lower any regressor's `alpha`, which they take for a penalty.
@pytest.mark.filterwarnings("ignore:'alpha' was not needed")
@pytest.mark.parametrize("name", NAMES)
def test_passes_check_estimator(name):
    expected = dict(EXPECTED_FAILURES.get(name, {}))
    if expected:  # The same rows give the same model, whether they come dense or sparse.
        expected[_WEIGHT_EQUIVALENCE.replace("dense", "sparse")] = expected[_WEIGHT_EQUIVALENCE]
    results = check_estimator(
        make(name, max_trees=10), expected_failed_checks=expected, on_skip=None
    )
    assert sum(result["status"] == "passed" for result in results) > 40
