"""The drift test's two promises: few false alarms at any size, and a changed unit found soon."""

import numpy as np
import pyarrow as pa
import pytest

from woodlot.base.data import FeatureMatrix
from woodlot.monitoring.drift import FALSE_ALARM_RATE, LATEST_ROWS, find_drift
from woodlot.monitoring.histograms import BinCounts, ReferenceSample
from woodlot.monitoring.reference import Reference
from woodlot.schema import Schema

NUMBERS = {
    "income": lambda rng, n: rng.lognormal(10, 0.8, n),
    "gains": lambda rng, n: rng.lognormal(8, 0.6, n) * (rng.random(n) < 0.2),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "visits": lambda rng, n: rng.poisson(2, n) * 1.0,
    "flag": lambda rng, n: (rng.random(n) < 0.02) * 1.0,
    "gappy": lambda rng, n: np.where(rng.random(n) < 0.4, np.nan, rng.normal(size=n)),
}
CATEGORIES = {
    "plan": lambda rng, n: rng.choice(4, n, p=[0.7, 0.2, 0.09, 0.01]),
    "branch": lambda rng, n: rng.integers(0, 30, n),
    "postcode": lambda rng, n: rng.integers(0, 300, n),
    "product": lambda rng, n: rng.zipf(1.3, n) % 10**9,
}


def table(rng, n_rows, **changed):
    numbers = {name: draw(rng, n_rows) for name, draw in NUMBERS.items()}
    labels = {name: draw(rng, n_rows).astype(str) for name, draw in CATEGORIES.items()}
    columns = numbers | labels
    columns |= {name: change(columns[name]) for name, change in changed.items()}
    return pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})


class Monitored:
    """A reference of a table, whose scores are noise."""

    def __init__(self, rng, training, **options):
        self.rng, self.schema = rng, Schema.of_frame(training)
        scores = [ReferenceSample([rng.random(len(training))])]
        features = self.schema.encode(training)[0]
        options = {"importances": {"income": 0.4, "gains": 0.3}, "clocks": {}} | options
        self.reference = Reference.of(self.schema, features, scores, **options)

    def count(self, rows):
        return self.reference.count(self.schema.encode(rows)[0], self.rng.random(len(rows)))

    def drifted(self, *windows):
        drift = find_drift(self.reference, windows)
        return [each.column for each in [*drift.columns, drift.scores] if each.drifted]


def drawn(rng, population, n_rows):
    """A window's counts, for a population's. Columns are independent, which is the worst case."""
    return BinCounts(rng.multinomial(n_rows, population.values / population.n_rows))


def false_alarms(rng, reference, population, sizes):
    for n_rows in sizes:
        latest = drawn(rng, population, min(n_rows, LATEST_ROWS))
        period = latest + drawn(rng, population, n_rows - latest.n_rows)
        drift = find_drift(reference, [period, latest])
        yield any(each.drifted for each in [*drift.columns, drift.scores])


@pytest.mark.parametrize("n_training_rows", [100, 2000])
def test_without_drift_few_windows_alarm_at_any_size(n_training_rows):
    rng, alarms = np.random.default_rng(0), []
    population = table(rng, 10_000)
    for _ in range(20):
        watched = Monitored(rng, table(rng, n_training_rows))
        sizes = [1, 3, 10, 50, 200, 1000, 30_000, 1_000_000]
        alarms.append([*false_alarms(rng, watched.reference, watched.count(population), sizes)])

    assert np.mean(alarms, axis=0).max() <= 0.05
    assert np.mean(alarms) <= FALSE_ALARM_RATE


def test_hundreds_of_columns_share_the_false_alarm_rate():
    rng, schema, alarms = np.random.default_rng(1), Schema.of_array(300), []

    def rows(n_rows):
        return FeatureMatrix(rng.standard_t(2, (n_rows, 300)).round(1), schema.category_counts)

    population = rows(5000)
    for _ in range(10):
        scores = [ReferenceSample([rng.random(100)])]
        reference = Reference.of(schema, rows(100), scores, importances={}, clocks={})
        counts = reference.count(population, rng.random(5000))
        alarms += false_alarms(rng, reference, counts, [1, 20, 200, 1_000_000])

    assert np.mean(alarms) <= FALSE_ALARM_RATE


@pytest.mark.parametrize("factor", [1000, 1 / 12, 2.2])
@pytest.mark.parametrize(
    ("column", "n_training_rows"), [("income", 100), ("income", 2000), ("gains", 2000)]
)
def test_a_changed_unit_is_found_in_the_latest_200_rows_and_only_there(
    column, n_training_rows, factor
):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        watched = Monitored(rng, table(rng, n_training_rows))
        latest = watched.count(table(rng, 200, **{column: lambda values: values * factor}))
        clean = watched.count(table(rng, 5000))

        assert watched.drifted(latest, latest) == [column]
        assert watched.drifted(clean + latest, latest) == [column]


@pytest.fixture
def watched():
    rng = np.random.default_rng(0)
    return Monitored(rng, table(rng, 5000))


def test_a_certain_but_small_shift_is_no_drift(watched):
    shifted = watched.count(table(watched.rng, 20_000, income=lambda values: values * 1.1))
    drift = find_drift(watched.reference, [drawn(watched.rng, shifted, 1_000_000)])

    assert [each.column for each in drift.columns[:2]] == ["income", "gains"]
    assert not drift.columns[0].drifted
    # The Kolmogorov-Smirnov distance of two normal distributions 0.12 deviations apart.
    assert drift.columns[0].distance == pytest.approx(0.048, abs=0.015)


def test_missing_values_new_categories_and_another_mix_are_told_apart(watched):
    is_changed = np.arange(400) < 200
    rows = table(
        watched.rng,
        400,
        income=lambda values: np.where(is_changed, np.nan, values),
        plan=lambda values: np.where(is_changed, "gold", values),
        branch=lambda values: (values.astype(int) % 15).astype(str),
    )
    drift = find_drift(watched.reference, [watched.count(rows)])
    found = {each.column: each for each in drift.columns}

    assert {name for name in found if found[name].drifted} == {"income", "plan", "branch"}
    assert found["income"].reason == "50% of its values are missing, against 0% in training"
    assert (found["income"].missing_rate, found["income"].unseen_rate) == (0.5, None)
    assert (found["plan"].unseen_rate, found["plan"].reference_unseen_rate) == (0.5, 0)
    assert "categories that training did not see" in found["plan"].reason
    assert "change category" in found["branch"].reason
    product = found["product"]
    assert 0.05 < product.unseen_rate == pytest.approx(product.reference_unseen_rate, abs=0.04)


def test_rows_may_follow_the_training_rows_with_or_without_their_weights():
    rng = np.random.default_rng(0)
    training = table(rng, 3000)
    weights = training["income"].to_numpy()
    weighted = training.take(rng.choice(3000, 3000, p=weights / weights.sum()))
    aware, unaware = Monitored(rng, training, weights=weights), Monitored(rng, training)

    assert aware.drifted(aware.count(weighted)) == aware.drifted(aware.count(training)) == []
    assert "income" in unaware.drifted(unaware.count(weighted))


def test_the_rows_of_one_group_count_as_about_one():
    rng, groups = np.random.default_rng(0), np.arange(40).repeat(50)
    watched = Monitored(rng, table(rng, 40).take(groups), groups=groups)
    windows = [watched.count(table(rng, 40).take(groups)) for _ in range(10)]

    assert [watched.drifted(window) for window in windows] == [[]] * 10
    changed = table(rng, 200, income=lambda values: values * 1000)
    assert watched.drifted(watched.count(changed)) == ["income"]


def test_counts_add_up(watched):
    features, scores = watched.schema.encode(table(watched.rng, 50))[0], watched.rng.random(50)
    reference = watched.reference
    rows = (reference.count(features.take([row]), scores[[row]]) for row in range(50))
    total = sum(rows, reference.no_rows())

    assert total.n_rows == 50
    assert np.array_equal(total.values, reference.count(features, scores).values)
    assert {each.distance for each in find_drift(reference, [reference.no_rows()]).columns} == {0}


def test_values_that_were_sent_as_float32_stay_in_their_bins():
    rng = np.random.default_rng(0)
    prices = rng.choice([0.1, 0.7, 19.99], 500)
    watched = Monitored(rng, pa.table({"price": prices}))
    counts = watched.count(pa.table({"price": prices.astype(np.float32).astype(float)}))

    assert find_drift(watched.reference, [counts]).columns[0].distance == 0


@pytest.mark.parametrize(
    ("value", "words"),
    [(0.0, "below 7, against 0%"), (7.0, "7 or less, against 60%"), (9.0, "above 7, against 40%")],
)
def test_a_reason_says_on_which_side_a_common_value_lies(value, words):
    watched = Monitored(np.random.default_rng(0), pa.table({"level": [7.0] * 300 + [9.0] * 200}))
    counts = watched.count(pa.table({"level": [value] * 50}))

    (found,) = find_drift(watched.reference, [counts]).columns
    assert found.reason == f"100% of its values are {words} in training"


@pytest.mark.parametrize(
    ("low", "high", "sent", "words"),
    [
        ("small", "large", "small", "'small' or lower, against 60%"),
        ("small", "large", "large", "'large' or higher, against 40%"),
        (False, True, False, "false, against 60%"),
        (False, True, True, "true, against 40%"),
    ],
)
def test_a_reason_names_an_ordered_category_or_a_boolean_and_not_its_code(low, high, sent, words):
    def column(cells):
        if isinstance(sent, bool):
            return pa.table({"level": cells})
        order = ["tiny", low, high, "huge"]
        ranks = list(map(order.index, cells))
        return pa.table({"level": pa.DictionaryArray.from_arrays(ranks, order, ordered=True)})

    watched = Monitored(np.random.default_rng(0), column([low] * 300 + [high] * 200))
    (found,) = find_drift(watched.reference, [watched.count(column([sent] * 50))]).columns
    assert found.reason == f"100% of its values are {words} in training"
