"""Labels keep their type, and the task and positive class follow from them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.schema.tables import codes, column_of, raw, typed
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
    ("cells", "task", "positive", "words"),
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
def test_refusals(cells, task, positive, words):
    with pytest.raises(InputError, match=words):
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
