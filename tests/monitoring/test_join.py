"""The hash join of outcomes to predictions, against dictionaries."""

import numpy as np
import pytest

from woodlot.monitoring.join import UNLABELLED, join_outcomes


@pytest.mark.parametrize(
    ("n_outcomes", "n_rows"), [(0, 5), (5, 0), (1, 1), (40, 900), (3000, 2000)]
)
def test_each_outcome_labels_the_latest_prediction_before_it(n_outcomes, n_rows):
    random = np.random.default_rng(n_rows)
    pool = random.integers(-(2**63), 2**63 - 1, 1 + n_outcomes)
    outcome_keys, keys = random.choice(pool, n_outcomes), random.choice(pool, n_rows)
    times = random.integers(0, 20, n_rows)
    arrivals = np.sort(random.integers(0, 20, n_outcomes))
    last = {key: position for position, key in enumerate(outcome_keys.tolist())}
    latest = {int(keys[row]): row for row in np.argsort(times, kind="stable")}
    expected = np.full(n_rows, UNLABELLED)
    for position, (key, arrival) in enumerate(zip(outcome_keys.tolist(), arrivals, strict=True)):
        earlier = np.flatnonzero((keys == key) & (times <= arrival))
        if len(earlier):
            expected[max(earlier, key=lambda row: (times[row], row))] = position
        elif key in latest and position == last[key]:
            expected[latest[key]] = position

    found = join_outcomes(outcome_keys, arrivals, keys, times)

    np.testing.assert_array_equal(found.outcome_of_row, expected)
    assert found.matched == len(last.keys() & latest.keys())
    assert found.unmatched == len(last.keys() - latest.keys())
