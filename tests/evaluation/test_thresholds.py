import numpy as np
import pytest
from pydantic import TypeAdapter

from woodlot.evaluation import ThresholdGoal, choose_threshold

goal = TypeAdapter(ThresholdGoal).validate_python

MERITS = [
    ({"method": "f_beta", "beta": 2}, lambda tp, fp, fn, tn: tp / (5 * tp + 4 * fn + fp)),
    ({"method": "youden"}, lambda tp, fp, fn, tn: tp / (tp + fn) - fp / (fp + tn)),
    ({"method": "min_recall", "value": 0.8}, lambda tp, fp, fn, tn: (tp >= 4 * fn, -tp - fp)),
    ({"method": "min_precision", "value": 0.75}, lambda tp, fp, fn, tn: (tp >= 3 * fp, tp, -fp)),
    (
        {"method": "alert_rate", "value": 0.2},
        lambda tp, fp, fn, tn: (4 * (tp + fp) <= fn + tn, tp + fp),
    ),
    (
        {"method": "cost", "false_positive": 1, "false_negative": 7},
        lambda tp, fp, fn, tn: -fp - 7 * fn,
    ),
]


@pytest.mark.parametrize(("fields", "merit"), MERITS)
def test_no_other_threshold_meets_the_goal_better(fields, merit):
    rng = np.random.default_rng(0)
    scores, weights = rng.random(300).round(2), rng.integers(0, 4, 300).astype(float)
    actual = rng.random(300) < scores**2

    def merit_at(threshold):
        flagged = scores >= threshold
        cells = (flagged & actual, flagged & ~actual, ~flagged & actual, ~flagged & ~actual)
        return merit(*(weights[cell].sum() for cell in cells))

    chosen = choose_threshold(goal(fields), actual, scores, weights)
    assert chosen.met
    assert merit_at(chosen.value) == max(map(merit_at, scores))


@pytest.mark.parametrize(
    ("fields", "actual", "message"),
    [
        ({"method": "min_precision", "value": 0.9}, [1, 0, 0], "highest precision, 0.5"),
        ({"method": "alert_rate", "value": 0.1}, [1, 0, 0], "share the highest score"),
        ({"method": "youden"}, [0, 0, 0], "lack a class"),
    ],
)
def test_a_goal_out_of_reach_says_so(fields, actual, message):
    scores = np.array([0.8, 0.8, 0.2])
    chosen = choose_threshold(goal(fields), np.array(actual, bool), scores, np.ones(3))
    assert (chosen.met, chosen.value) == (False, 0.5)
    assert message in chosen.shortfall
