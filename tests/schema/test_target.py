"""Labels keep their type, and the task and positive class are inferred from them.

A target of a few integers is regression if they are a quantity, and otherwise multiclass.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.schema.tables import codes, column_of, profile_columns, raw, typed
from woodlot.base.errors import InputError
from woodlot.schema import Target, find_label


def target_of(cells, task=None, positive_class=None):
    return Target.infer(column_of(cells), "x", task, positive_class)[0]


@pytest.mark.parametrize(
    ("cells", "classes", "positive"),
    [
        (["True", "true", "False"], [False, True], True),
        ([" Yes", "Yes", "No"], ["No", "Yes"], "Yes"),
        (["1", "1.0", "0"], [0, 1], 1),
        (["1", "1", "-1"], [-1, 1], 1),
        (["3", "7", "7"], [3, 7], 3),
        (["0.5", "1.5", "0.5"], [0.5, 1.5], 1.5),
        (["ok", "fraud", "ok"], ["fraud", "ok"], "fraud"),
        (["'-1'", "'1'", "'-1'"], ["'-1'", "'1'"], "'1'"),
        (["01", "02", "01"], ["01", "02"], "02"),
    ],
)
def test_binary_labels(cells, classes, positive):
    target = Target.model_validate_json(target_of(cells).model_dump_json())
    assert target.task == "binary"
    assert json.dumps([target.classes, target.positive_class]) == json.dumps([classes, positive])


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("positive", "negative"),
        ("POS", "NEG"),
        ("tested_positive", "tested_negative"),
        ("HER2+", "HER2-"),
        ("fraud", "not fraud"),
        ("Smoker", "nonsmoker"),
        ("recurrence-events", "no-recurrence-events"),
        ("Spam", "NotSpam"),
        ("clicked", "didn't click"),
        ("abnormal", "normal"),
        ("attack", "normal"),
        ("malignant", "benign"),
        ("ja", "nein"),
    ],
)
@pytest.mark.parametrize("n_positive", [10, 50, 90])
def test_labels_that_name_the_event_decide_whatever_their_counts(positive, negative, n_positive):
    cells = [positive] * n_positive + [negative] * (100 - n_positive)
    assert target_of(cells).positive_class == positive


@pytest.mark.parametrize(
    ("n_apples", "positive"),
    [(30, "apple"), (45, "pear"), (50, "pear"), (55, "pear"), (70, "pear")],
)
def test_only_a_clearly_rarer_class_is_positive_for_being_rare(n_apples, positive):
    assert target_of(["apple"] * n_apples + ["pear"] * (100 - n_apples)).positive_class == positive


@pytest.mark.parametrize(
    "labels", [[False, True], ["no", "yes"], [3, 7], ["2", "10"], ["False", "True"]]
)
def test_json_labels_come_back_as_sent(labels):
    table = typed([{"y": label} for label in reversed(labels)])
    target, _ = Target.infer(table, "y", None, None)
    assert json.dumps(target.classes) == json.dumps(labels)
    assert target.encode(table).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cells", "asked", "task", "warnings"),
    [
        ("abc", None, "multiclass", []),
        (range(20), None, "multiclass", ["task_inferred"]),
        (range(21), None, "regression", []),
        ([0.5, 1, 2], None, "regression", []),
        (range(21), "multiclass", "multiclass", []),
        ([0, 1], "regression", "regression", []),
        ("ab", "multiclass", "binary", ["task_changed"]),
    ],
)
def test_task(cells, asked, task, warnings):
    target, found = Target.infer(column_of(cells), "x", asked, None)
    assert (target.task, codes(found)) == (task, warnings)


def test_a_missing_target_is_never_zero():
    table = column_of([900, "", 950])
    for task, expected in (("regression", [900, np.nan, 950]), ("binary", [0, np.nan, 1])):
        assert_array_equal(Target.infer(table, "x", task, None)[0].encode(table), expected)


def test_another_file_is_read_by_the_same_classes():
    target = target_of(["No", "Yes"])
    assert target.encode(raw("X\nYes\n no\n")).tolist() == [1, 0]
    with pytest.raises(InputError, match="row 2, column 'x': there is no class 'Maybe'"):
        target.encode(raw("x\nYes\nMaybe\n"))


@pytest.mark.parametrize(
    ("cells", "task", "positive", "message"),
    [
        (["", ""], None, None, "no values"),
        ("aa", None, None, "'a' in every row"),
        ("abc", "binary", None, "has 3 values"),
        ("abc", "regression", None, "needs numbers"),
        ("abc", None, "a", "positive_class"),
        ("ab", None, "c", "the classes are 'a', 'b'"),
        (["2024-01-01", "2024-01-02"], None, None, "dates"),
        ([f"id{number}" for number in range(30)], None, None, "identifier"),
    ],
)
def test_refusals(cells, task, positive, message):
    with pytest.raises(InputError, match=message):
        target_of(cells, task, positive)


@pytest.mark.parametrize(
    ("classes", "label"),
    [
        ([0, 1], "1"),
        ([0, 1], "1.0"),
        (["0", "1"], 1.0),
        ([False, True], "True"),
        ([False, True], 1),
        (["No", "Yes"], True),
        (["YES", "yes"], "yes"),
        (np.array([3, 7]), 7),
    ],
)
def test_labels_match_by_value_or_text(classes, label):
    assert find_label(classes, label) == 1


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


@pytest.mark.parametrize(
    ("name", "cells", "task"),
    [
        ("y", [0.5, 1.5], "binary"),
        ("y", ["a", "b", "c"], "multiclass"),
        ("y", [1, 2, 3], "multiclass"),
        ("n_claims", [1, 2, 3], "regression"),
        ("y", [0.5, 1.5, 2.5], "regression"),
        ("y", list(range(21)), "regression"),
    ],
)
def test_a_profile_gives_the_task_that_training_infers(name, cells, task):
    table = table_of(cells * 20, name)
    assert profile_columns(table)[0].task == Target.infer(table, name, None, None)[0].task == task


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
