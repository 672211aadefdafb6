"""A retraining's table has each row once, and its comparison is on rows that are new to both."""

import io
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from tests.training.tables import codes, rows_of
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.evaluation.comparison import compare
from woodlot.io import StoredTable, read_rows, write_parquet
from woodlot.model.trained import TrainedModel
from woodlot.retraining import LabelledLog, plan_retraining
from woodlot.schema import ReadOptions, infer_table
from woodlot.training import TrainingRequest, plan_training, train

TREE = {
    "target": "y",
    "algorithm": "decision_tree",
    "params": {"max_depth": 3, "min_samples_leaf": 10},
    "validation": {"method": "holdout"},
}


class Served(NamedTuple):
    model: TrainedModel
    sent: dict
    stored: StoredTable


def cases(first, count, slope=2, seed=None, **columns):
    random = np.random.default_rng(first if seed is None else seed)
    x, noise = random.normal(size=(2, count))
    ids = [f"k{number}" for number in range(first, first + count)]
    y = np.where(slope * x + noise > 0, "yes", "no")
    return rows_of({"id": ids, "x": x, "y": y} | columns)


def typed(rows):
    return infer_table(read_rows(rows), ReadOptions())


def stored_of(chunks):
    write_parquet(chunks, file := io.BytesIO())
    return StoredTable(file)


def serve(rows, **fields):
    table, sent = typed(rows), TREE | fields
    result = train(plan_training(TrainingRequest(**sent), table), FitContext())
    return Served(result.model, sent, stored_of([table]))


def plan_of(served, logged):
    times = np.full(len(logged), np.datetime64("2030-01-01", "us"))
    return plan_retraining(*served, LabelledLog("monitor", "id", typed(logged), times))


def retrain(served, logged):
    """The new model, the rows that it was trained on, and the plan."""
    plan = plan_of(served, logged)
    stored = stored_of(plan.chunks())
    model = train(plan_training(plan.request, stored.read()), FitContext()).model
    return Served(model, served.sent, stored), stored.read().data.to_pylist(), plan


def ids(rows):
    return [row["id"] for row in rows]


def flipped(row):
    return row | {"y": "no" if row["y"] == "yes" else "yes"}


@pytest.fixture(scope="module")
def served():
    return serve(cases(0, 300))


def test_the_newest_rows_are_held_back_and_a_second_retraining_builds_on_the_first(served):
    logged = cases(300, 400)
    second, rows, plan = retrain(served, logged)
    assert ids(rows) == ids(cases(0, 600))
    scores = plan.compare(second.model, "old", FitContext())
    old_scores = served.model.score(served.model.schema.encode_rows(logged[300:])[0]).scores
    assert scores.of_second_model().scores.tolist() == old_scores.tolist()

    scored_again = [flipped(logged[0]), logged[1] | {"x": 9.5}, logged[350]]
    _, rows, _ = retrain(second, logged + scored_again + cases(700, 200))
    assert Counter(ids(rows)) == Counter([*ids(cases(0, 800)), "k301"])
    by_id = {row["id"]: row for row in rows}
    assert (by_id["k300"]["y"], by_id["k301"]["x"]) == (scored_again[0]["y"], 9.5)


@pytest.mark.parametrize("has_keys", [True, False])
def test_a_training_row_that_was_scored_is_counted_once_with_its_latest_outcome(has_keys):
    trained_on = cases(0, 300)
    old = serve(trained_on if has_keys else [{"x": r["x"], "y": r["y"]} for r in trained_on])
    logged = [*cases(300, 200), flipped(trained_on[5]), *trained_on[6:50]]
    _, rows, _ = retrain(old, logged)
    assert [row["x"] for row in rows] == [row["x"] for row in trained_on + logged[:100]]
    assert [row["y"] for row in rows[4:7]] == [
        trained_on[4]["y"],
        logged[200]["y"],
        logged[201]["y"],
    ]


def test_an_uploaded_row_stays_if_its_key_returns_with_other_inputs(served):
    assert ids(retrain(served, cases(0, 200, seed=1))[1]) == ids(cases(0, 300) + cases(0, 100))


def test_no_time_is_split_and_late_rows_are_ordered_by_their_own_time():
    by_day = {"validation": {"method": "time", "column": "day"}}
    old = serve(cases(0, 300, day=np.arange(300) // 10), **by_day)
    days = np.random.default_rng(0).permutation(30 + np.arange(210) // 70)
    _, rows, _ = retrain(old, cases(300, 210, day=days))
    assert Counter(row["day"] for row in rows[300:]) == {30: 70}
    with pytest.raises(InputError, match="one value of 'day'"):
        plan_of(old, cases(300, 50, day=[30] * 50))


def test_rows_from_the_tables_own_period_are_held_back_in_the_order_of_the_log():
    """Otherwise the new model would get no row of the only period that it is judged on."""
    by_day = {"validation": {"method": "time", "column": "day"}}
    old = serve(cases(0, 400, day=np.arange(400) // 10), **by_day)
    days = np.random.default_rng(0).permutation(40).repeat(10)
    assert plan_of(old, cases(400, 400, day=days)).is_held_back.tolist() == [0] * 300 + [1] * 100
    # One mistyped day in the table does not make its period reach into the log's.
    old = serve(cases(0, 400, day=[*np.arange(399) // 10, 999]), **by_day)
    assert (plan_of(old, cases(400, 400, day=40 + days)).is_held_back == (days >= 30)).all()


def test_whole_groups_are_held_back_and_unseen_ones_first():
    by_shop = {"validation": {"method": "group", "column": "shop", "folds": 2}}
    old = serve(cases(0, 300, shop=np.arange(300) % 10), **by_shop)
    shops = [*(10 + np.arange(200) % 10), *(np.arange(100) % 10)]
    _, rows, _ = retrain(old, cases(300, 300, shop=shops))
    sizes = Counter(row["shop"] for row in rows[300:])
    assert sizes == dict.fromkeys(range(10), 10) | dict.fromkeys(range(10, 15), 20)


@pytest.mark.parametrize(
    ("method", "cells"),
    [
        ("group", [f"shop {number % 10}" for number in range(300)]),
        ("group", np.arange(300) % 10),
        ("time", np.arange(300) // 3),
        ("time", (np.datetime64("2020-01-01") + np.arange(300)).astype(str)),
    ],
)
def test_a_weight_group_or_time_that_the_log_lacks_is_filled_in(method, cells):
    validation = {"method": method, "column": "c", "folds": 2}
    trained_on = cases(0, 300, c=cells, w=[100, 300] * 150)
    old = serve(trained_on, features=["x"], weight="w", validation=validation)
    new, rows, plan = retrain(old, cases(300, 200))
    assert codes(plan) == ["column_absent"] * 2
    assert {row["w"] for row in rows[300:]} == {200}
    before, after = ([row["c"] for row in part] for part in (rows[:300], rows[300:]))
    assert len(set(after) - set(before)) == 100
    assert method == "group" or (max(before) < after[0] and after == sorted(after))
    assert plan.compare(new.model, "old", FitContext()).against.rows == 100


def test_logged_values_take_the_tables_types_and_spellings():
    trained_on = cases(
        0,
        300,
        n=np.arange(300) % 50,
        plan=["Basic", "Pro"] * 150,
        size=["S", "M", "L"] * 100,
        day=[f"{13 + number % 15}/01/2024" for number in range(300)],
        private=np.arange(300.0) % 7,
    )
    orders = {"size": ["S", "M", "L"]}
    old = serve([r | {"y": r["y"] == "yes"} for r in trained_on], ignore=["private"], orders=orders)
    new_cells = {
        "n": [2.5] * 60,
        "plan": ["BASIC", "Team"] * 30,
        "size": ["XL", "s"] * 30,
        "day": ["2024-02-03T10:30:00"] * 60,
    }
    logged = [row | {"y": row["y"] == "yes"} for row in cases(300, 60, **new_cells)]
    new, rows, _ = retrain(old, logged)
    added = [(r["n"], r["plan"], r["size"], r["day"].isoformat()) for r in rows[300:302]]
    day = "2024-02-03T10:30:00"
    assert added == [(2.5, "Basic", None, day), (2.5, "Team", "S", day)]
    assert "private" not in rows[0]
    assert new.model.schema.names == old.model.schema.names
    assert new.model.target.classes == [False, True]
    assert new.model.schema.columns[2].categories == ["Basic", "Pro", "Team"]


def test_automatic_choices_are_made_again_but_the_positive_class_stays():
    def labelled(rows, cut):
        return [row | {"y": "a" if row["x"] > cut else "b"} for row in rows]

    old = serve(labelled(cases(0, 100), 1))
    new, _, _ = retrain(old, labelled(cases(100, 900), -1.5))
    goals = [each.model.request["threshold"]["method"] for each in (old, new)]
    assert goals == ["f_beta", "negative_f_beta"]
    assert old.model.target.positive_class == new.model.target.positive_class == "a"


def test_rows_without_an_exposure_are_left_out():
    def policies(first, years):
        rows = cases(first, len(years), years=years)
        return [row | {"y": int(row["x"] > 0) * 3} for row in rows]

    old = serve(policies(0, [1, 2] * 100), exposure="years")
    new, rows, plan = retrain(old, policies(200, [0.5, 0, None] * 40))
    assert ([row["years"] for row in rows[200:]], codes(plan)) == ([0.5] * 20, ["zero_exposure"])
    assert compare(plan.compare(new.model, "old", FitContext()))["rmse"].interval


def test_more_rows_are_held_back_if_that_gives_a_second_class(served):
    logged = [row | {"y": "no"} for row in cases(300, 400)]
    logged[250]["y"] = "yes"
    assert plan_of(served, logged).is_held_back.sum() == 150


@pytest.mark.parametrize(
    ("logged", "message"),
    [
        (cases(300, 29), "needs 30 new labelled rows.* has 29;"),
        (cases(0, 300), "has 0, besides 300 that the model was trained on"),
        ([row | {"y": "no"} for row in cases(300, 50)], "all of the 50 new .* one class"),
        (cases(300, 20) + [row | {"y": "no"} for row in cases(320, 50)], "newer half .* one class"),
    ],
)
def test_rows_that_cannot_show_a_difference_are_refused(served, logged, message):
    with pytest.raises(InputError, match=message):
        plan_of(served, logged)


def test_a_real_change_wins_and_no_change_almost_never_does():
    old = serve(cases(0, 1000))

    def wins(slope, seed):
        new, _, plan = retrain(old, cases(1000, 400 if slope > 0 else 2000, slope, seed))
        return compare(plan.compare(new.model, "old", FitContext()))["roc_auc"].verdict == "better"

    assert all(wins(-2, seed) for seed in range(1, 4))
    assert sum(wins(2, seed) for seed in range(1, 41)) <= 2
