"""A target of a few whole numbers is regression if they count something, and otherwise classes."""

import numpy as np
import pytest

from tests.schema.tables import codes, profile_columns, typed
from woodlot.schema import Target


def table_of(cells, name="y"):
    return typed("\n".join(map(str, [name, *cells])))


def repeated(rows_by_value):
    return np.repeat(list(rows_by_value), list(rows_by_value.values()))


def task_of(cells, name="y", task=None, **keywords):
    return Target.infer(table_of(cells, name), name, task, None, **keywords)[0].task


CLAIMS = repeated({0: 940, 1: 50, 2: 8, 3: 2})
COUNTS = {
    "rare events": lambda random: random.poisson(0.06, 10_000),
    "a few hundred rows": lambda random: random.poisson(0.6, 300),
    "a peak above zero": lambda random: random.poisson(2.5, 1000),
    "seldom zero": lambda random: random.poisson(7, 500),
    "overdispersed": lambda random: random.negative_binomial(1, 0.6, 2000),
    "extra zeros": lambda random: random.poisson(4, 2000) * (random.random(2000) < 0.3),
    "from one": lambda random: 1 + random.poisson(0.8, 2000),
    "capped": lambda random: np.minimum(random.poisson(0.5, 2000), 3),
    "a long tail, capped": lambda random: np.minimum(random.geometric(0.35, 9000) - 1, 8),
    "round amounts": lambda random: random.choice([0, 250, 500, 1000, 25_000], 500),
    "a tiny table of prices": lambda random: random.integers(100, 900, 15),
}
CODES = {
    "digits": lambda random: random.integers(10, size=1000),
    "a skipped code": lambda random: random.choice([1, 2, 3, 4, 5, 7], 1000),
    "three imbalanced": lambda random: random.choice(3, 2000, p=[0.8, 0.15, 0.05]),
    "commonest first": lambda random: random.choice(4, 2000, p=[0.4, 0.3, 0.2, 0.1]),
    "from one, imbalanced": lambda random: 1 + random.choice(4, 2000, p=[0.7, 0.15, 0.1, 0.05]),
    "jagged": lambda random: random.choice(5, 2000, p=[0.5, 0.04, 0.3, 0.15, 0.01]),
    "stars": lambda random: 1 + random.choice(5, 2000, p=[0.1, 0.05, 0.1, 0.25, 0.5]),
    "a scale from zero": lambda random: random.choice(5, 2000, p=[0.03, 0.2, 0.54, 0.2, 0.03]),
    "agreement": lambda random: 1 + random.choice(6, 2000, p=[0.26, 0.3, 0.18, 0.16, 0.08, 0.02]),
    "marks out of ten": lambda random: np.rint(random.normal(6, 0.9, 4000)).astype(int),
    "a code for other": lambda random: random.choice([1, 2, 3, 99], 2000, p=[0.6, 0.3, 0.08, 0.02]),
    "signs": lambda random: random.choice([-1, 0, 1], 2000, p=[0.02, 0.96, 0.02]),
    "statuses": lambda random: random.choice([200, 302, 404, 500], 2000, p=[0.9, 0.06, 0.03, 0.01]),
}


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_and_amounts_are_regression(kind):
    tasks = {task_of(COUNTS[kind](np.random.default_rng(seed))) for seed in range(10)}
    assert tasks == {"regression"}


@pytest.mark.parametrize("kind", CODES)
def test_codes_and_ratings_are_classes(kind):
    tasks = {task_of(CODES[kind](np.random.default_rng(seed))) for seed in range(10)}
    assert tasks == {"multiclass"}


@pytest.mark.parametrize("name", ["n_claims", "ClaimNb", "visits per segment", "ORDER_COUNT"])
def test_a_name_marks_a_flat_histogram_as_counts(name):
    assert task_of([0, 1, 2, 3] * 50, name) == "regression"


@pytest.mark.parametrize("name", ["class", "claims_type", "FaultCode", "severity of claims"])
def test_a_name_marks_a_falling_histogram_as_classes(name):
    assert task_of(CLAIMS, name) == "multiclass"


def test_the_request_decides_first():
    assert task_of(CLAIMS, task="multiclass") == "multiclass"
    assert task_of(CLAIMS, needs_classes=True) == "multiclass"
    assert task_of([1, 2, 7] * 50, "class", "regression") == "regression"
    assert task_of(repeated({0: 990, 1: 10}), "n_claims") == "binary"


def test_the_warning_names_the_other_task_and_the_profile_agrees():
    for cells, other, is_quantity in ((CLAIMS, "multiclass", True), ("123", "regression", False)):
        table = table_of(cells)
        _, warnings = Target.infer(table, "y", None, None)
        assert codes(warnings) == ["task_inferred"]
        assert f"set `task` to {other}" in warnings[0]["message"]
        assert profile_columns(table)[0].is_quantity is is_quantity
