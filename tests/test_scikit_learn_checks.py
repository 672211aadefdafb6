"""scikit-learn's own checks of an estimator, on every learner."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from tests.learners import NAMES, make

_DRAWS_ROWS = "a row of weight 2 is drawn as one row, where two copies are drawn apart"
_SPLITS_ROWS = "a row of weight 2 falls in one inner fold, where two copies may fall in two"

WEIGHTS_ARE_NOT_COPIES = {
    "Auto": _SPLITS_ROWS,
    "Stacking": f"{_SPLITS_ROWS}; and `cv` takes no list of splits, which the check would pass",
    "Bagging": _DRAWS_ROWS,
    "RandomForest": _DRAWS_ROWS,
}
"""The learners that are expected to fail the check that a weight equals repeating the row."""


@pytest.mark.parametrize("name", NAMES)
def test_passes_check_estimator(name):
    results = check_estimator(make(name, most_trees=10), on_fail=None, on_skip=None)
    failures = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    family = name.removesuffix("Classifier").removesuffix("Regressor")
    if family in WEIGHTS_ARE_NOT_COPIES:
        assert failures.pop("check_sample_weight_equivalence_on_dense_data", None), "it now passes"
    assert not failures, "\n".join(f"{check}: {error!r}" for check, error in failures.items())
    assert sum(each["status"] == "passed" for each in results) > 40
