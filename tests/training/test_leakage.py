"""How `auto` validation treats keys, repeated entities, equal rows and time."""

import io

import numpy as np
import pytest
from scipy.special import expit

from tests.training.tables import assert_rejected, codes, planned, served_on, table_of, trained
from woodlot.base.errors import InputError
from woodlot.evaluation import build_report
from woodlot.io import StoredTable, write_parquet
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.training import TrainingRequest, plan_training
from woodlot.training.sources import StreamedTable

FOREST = {"target": "y", "algorithm": "random_forest", "params": {"n_estimators": 30}}
SIZE = 900


@pytest.fixture
def random():
    return np.random.default_rng(0)


def noise(random, size=SIZE):
    return {name: random.normal(size=size) for name in "abc"}


def shuffled(random, columns):
    order = random.permutation(len(columns["y"]))
    return {name: np.asarray(cells)[order] for name, cells in columns.items()}


def days(numbers):
    return (np.datetime64("2021-01-01") + np.asarray(numbers)).astype(str)


def drifting(random, size=SIZE):
    """The target wanders with the row's number, which the table does not hold."""
    columns = noise(random, size)
    return columns | {"y": columns["a"] + 3 * np.sin(np.arange(size) * 20 / size)}


def summary(columns, **fields):
    plan = planned(columns, target="y", **fields)
    return plan.validation.method, getattr(plan.validation, "column", None)


def auc(result):
    return build_report(result.scores).metrics["roc_auc"]


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("customer_id", lambda number: number),
        ("who", lambda number: f"person {number}"),
        ("account", lambda number: 100_000 + number * 7919 % 90_000),
    ],
)
def test_noise_with_repeated_customers_scores_as_noise(random, name, spell, is_sorted):
    customer = np.repeat(np.arange(150), random.integers(3, 10, 150))
    columns = noise(random, len(customer)) | {name: [spell(each) for each in customer.tolist()]}
    columns["y"] = (random.random(150) < 0.5)[customer]
    columns = columns if is_sorted else shuffled(random, columns)
    result = trained(columns, **FOREST)
    validation = result.scores.validation
    assert (validation.method, validation.column) == ("group", name)
    assert name in validation.reason
    assert "'kfold'" in validation.reason
    assert result.model.schema.names == ["a", "b", "c"]
    assert auc(result) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("name", ["customer", "who"])
def test_customers_with_many_rows_each_are_found(random, name):
    customer = random.integers(100, size=3000)
    columns = noise(random, 3000) | {name: [f"c{each}" for each in customer]}
    assert summary(columns | {"y": (random.random(100) < 0.5)[customer]}) == ("group", name)


def test_a_panel_in_time_order_is_found(random):
    maker = np.tile(np.arange(50), 25)
    columns = noise(random, 1250) | {"maker": [f"m{each}" for each in maker]}
    y = random.normal(size=50)[maker] + random.normal(0, 0.7, 1250)
    assert summary(columns | {"y": y}) == ("group", "maker")


def test_the_entity_is_found_behind_other_keys(random):
    columns = noise(random) | {name: random.integers(100, size=SIZE) for name in ("a_id", "b_id")}
    customer = random.integers(150, size=SIZE)
    columns |= {"customer_id": customer, "y": (random.random(150) < 0.5)[customer]}
    assert summary(columns) == ("group", "customer_id")


@pytest.mark.parametrize("guests", [0.15, 0.4])
def test_customers_are_found_among_guests(random, guests):
    customer, is_guest = random.integers(150, size=1500), random.random(1500) < guests
    y = np.where(is_guest, random.random(1500), random.random(150)[customer]) < 0.5
    columns = noise(random, 1500) | {"customer_id": np.where(is_guest, None, customer), "y": y}
    result = trained(columns, **FOREST)
    assert result.scores.validation.column == "customer_id"
    assert auc(result) == pytest.approx(0.5, abs=0.08)


def test_a_postcode_with_many_rows_stays_a_feature(random):
    place = random.integers(100, size=4000)
    columns = noise(random, 4000) | {"postcode": [f"p{each}" for each in place]}
    y = columns["a"] + random.normal(size=100)[place] + random.normal(0, 0.3, 4000)
    plan = planned(columns | {"y": y}, target="y")
    assert (plan.validation.method, "postcode" in plan.schema.names) == ("kfold", True)


def test_customers_are_recognised_by_their_attributes_alone(random):
    customer = np.repeat(np.arange(150), 6)
    columns = {name: cells[customer] for name, cells in noise(random, 150).items()}
    columns |= {"spent": random.normal(size=SIZE), "y": (random.random(150) < 0.5)[customer]}
    result = trained(shuffled(random, columns), **FOREST)
    assert result.model.schema.names == ["a", "b", "c", "spent"]
    assert auc(result) == pytest.approx(0.5, abs=0.13)


def test_all_identifiers_of_an_entity_are_dropped_unless_features_names_them(random):
    customer = np.repeat(np.arange(150), 6)
    columns = noise(random) | {"customer_id": customer, "y": random.normal(size=150)[customer]}
    columns["email"] = [f"user{each}@example.org" for each in customer]
    assert planned(columns, target="y").schema.names == ["a", "b", "c"]
    named = planned(columns, target="y", features=["a", "customer_id"])
    assert (named.validation.method, named.schema.names) == ("group", ["a", "customer_id"])


def test_an_explicit_method_is_obeyed(random):
    customer = np.repeat(np.arange(150), 6)
    columns = noise(random) | {"who": [f"c{each}" for each in customer], "y": customer % 7 < 3}
    result = trained(columns, validation={"method": "kfold"}, **FOREST)
    assert result.scores.validation.method == "kfold"
    assert auc(result) > 0.9


def test_a_class_of_one_customer_is_rejected_with_a_remedy(random):
    customer = np.repeat(np.arange(100), 20)
    with pytest.raises(InputError, match=r"related by 'customer_id'.*Set 'validation'"):
        planned(noise(random, 2000) | {"customer_id": customer, "y": customer == 7}, target="y")


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.integers(25, size=SIZE),
        lambda random: np.repeat(np.arange(25), SIZE // 25),
        lambda random: random.integers(4, size=SIZE),
    ],
)
def test_a_store_or_region_stays_a_feature(random, draw):
    store = draw(random)
    columns = noise(random) | {"store_id": store, "place": [f"s{each}" for each in store]}
    plan = planned(columns | {"y": columns["a"] + random.normal(size=25)[store]}, target="y")
    assert plan.validation.method == "kfold"
    assert {"store_id", "place"} <= set(plan.schema.names)


@pytest.mark.parametrize("n_prices", [200, 10**6])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_price_stays_a_feature(random, n_prices, is_sorted):
    paid = random.integers(n_prices, size=SIZE)
    paid = np.sort(paid) if is_sorted else paid
    columns = noise(random) | {"paid": paid}
    plan = planned(columns | {"y": columns["a"] + 4 * paid / n_prices}, target="y")
    assert (plan.validation.method, "paid" in plan.schema.names) == ("kfold", True)


def test_keys_are_distinguished_from_quantities_that_all_differ(random):
    sparse = random.choice(10**8, SIZE, replace=False)
    keys = {
        "line": random.permutation(SIZE) + 1000,
        "customerID": sparse,
        "order_no": sparse,
        "ticket": np.cumsum(random.integers(1, 100, SIZE)),
        "filtered": random.choice(8 * SIZE, SIZE, replace=False),
    }
    amounts = {"paid": sparse, "rank": random.permutation(SIZE), "share": random.random(SIZE)}
    columns = keys | amounts | {"y": random.random(SIZE) < 0.5}
    plan = planned(columns, target="y")
    assert plan.schema.names == list(amounts)
    assert [each.get("column") for each in plan.warnings if each["code"] == "identifier"] == list(
        keys
    )
    named = planned(columns, target="y", features=["line", "paid"])
    assert (named.schema.names, codes(named)) == (["line", "paid"], ["identifier_feature"])


def test_a_table_of_keys_alone_is_rejected():
    assert_rejected(
        {"order_no": np.arange(100), "y": np.arange(100) % 2},
        "'order_no', must be named in 'features'",
        target="y",
    )


@pytest.mark.parametrize("validation", [{"method": "auto"}, {"method": "kfold"}])
def test_noise_sorted_by_its_label_scores_as_noise(random, validation):
    columns = noise(random) | {"order_no": 5000 + np.arange(SIZE), "y": np.arange(SIZE) >= 400}
    result = trained(columns, validation=validation, **FOREST)
    assert result.scores.validation.method == "kfold"
    assert auc(result) == pytest.approx(0.5, abs=0.08)


def test_equal_rows_stay_in_one_fold(random):
    once = noise(random, 300) | {"y": random.random(300) < 0.5}
    columns = {name: np.tile(cells, 3) for name, cells in once.items()}
    result = trained(columns | {"id": np.arange(SIZE)}, **FOREST)
    assert result.scores.validation.group_duplicates
    assert (result.scores.fold.reshape(3, 300) == result.scores.fold[:300]).all()
    assert auc(result) == pytest.approx(0.5, abs=0.1)
    assert "duplicate_rows" not in codes(result)
    assert "duplicate_rows" in codes(trained(columns, validation={"method": "kfold"}, **FOREST))


def test_a_large_export_that_was_joined_to_itself_is_found(random):
    once = noise(random, 300_000) | {"y": random.random(300_000) < 0.5}
    assert not planned(once, target="y").validation.group_duplicates
    twice = {name: np.tile(cells, 2) for name, cells in once.items()}
    assert planned(twice, target="y").validation.group_duplicates


def test_a_table_of_coarse_columns_is_split_at_random(random):
    columns = {name: random.integers(4, size=SIZE) for name in "abc"}
    plan = planned(columns | {"y": (columns["a"] + columns["b"] * columns["c"]) % 2}, target="y")
    assert (plan.validation.method, plan.validation.group_duplicates) == ("kfold", False)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("when", days(np.arange(SIZE))),
        ("at", [f"{day} 12:00+09:00" for day in days(np.arange(SIZE))]),
        ("step", np.arange(SIZE)),
        ("Year", 1990 + np.arange(SIZE) // 30),
        ("month", [f"{2000 + row // 120}-{1 + row // 10 % 12:02}" for row in range(SIZE)]),
        ("created_ts", 1_600_000_000 + 3600 * np.arange(SIZE)),
    ],
)
def test_dependence_in_time_is_found_in_a_shuffled_file(random, name, cells):
    columns = drifting(random) | {name: cells}
    columns["b"] = columns["y"] - columns["a"] > 0
    columns["c"] = np.arange(SIZE) / SIZE
    assert summary(shuffled(random, columns)) == ("time", name)


def test_a_counter_of_any_name_can_be_the_time_column(random):
    columns = drifting(random) | {"n": np.arange(SIZE), "c": np.arange(SIZE) / SIZE}
    assert summary(columns) == ("time", "n")


def test_order_numbers_give_the_time_order_in_a_shuffled_file(random):
    columns, angle = noise(random, 2000), np.linspace(0, 2.2, 2000)
    signal = columns["a"] * np.cos(angle) + columns["b"] * np.sin(angle)
    columns |= {"order_no": 5000 + np.arange(2000), "y": signal + random.normal(0, 0.5, 2000) > 0}
    assert summary(shuffled(random, columns)) == ("time", "order_no")


def test_a_rising_rate_is_not_taken_for_skill(random):
    size = 6000
    y = random.random(size) < np.linspace(0.05, 0.8, size)
    result = trained(noise(random, size) | {"when": days(np.arange(size)), "y": y}, **FOREST)
    assert result.scores.validation.method == "time"
    assert auc(result) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("rate", "folds"), [(0.5, None), (0.1, 4)])
def test_earlier_periods_are_scored_too_where_the_latest_has_few_of_a_class(random, rate, folds):
    columns = drifting(random) | {"when": days(np.arange(SIZE))}
    wave = np.sin(np.arange(SIZE) / 9) + random.normal(0, 0.2, SIZE)
    plan = planned(columns | {"y": wave < np.quantile(wave, rate)}, target="y")
    assert (plan.validation.method, plan.validation.folds) == ("time", folds)


@pytest.mark.parametrize("seed", range(8))
def test_an_unrelated_date_costs_nothing(seed):
    random = np.random.default_rng(seed)
    columns = noise(random) | {"when": days(np.sort(random.integers(700, size=SIZE)))}
    is_positive = random.random(SIZE) < expit(2 * columns["a"] - seed / 4)
    y = is_positive if seed % 2 else columns["a"] + random.normal(size=SIZE)
    assert summary(columns | {"y": y}) == ("kfold", None)


@pytest.mark.parametrize("n_later", [3, 1500])
def test_a_nearly_constant_date_costs_nothing(random, n_later):
    size = 20_000
    columns = noise(random, size) | {"exported": days(np.arange(size) >= size - n_later)}
    assert summary(columns | {"y": np.sin(3 * columns["a"]) * columns["b"]}) == ("holdout", None)


@pytest.mark.parametrize(("name", "least"), [("loan_period", 1), ("model_year", 1990)])
def test_time_without_a_column_does_not_use_an_attribute(random, name, least):
    columns = drifting(random) | {name: least + random.integers(30, size=SIZE)}
    assert summary(columns, validation={"method": "time"}) == ("time", None)


def test_a_birth_date_is_not_a_time_column(random):
    columns = drifting(random) | {"birth_date": days(np.arange(SIZE))}
    assert summary(columns) == ("kfold", None)


def test_undated_rows_only_train_and_the_newest_rows_are_learnt(random):
    when = days(np.arange(SIZE)).astype(object)
    when[5::50] = None
    columns = drifting(random) | {"when": when}
    columns["y"][-60:] = 50
    result = trained(columns, **FOREST)
    assert result.scores.validation.method == "time"
    assert not set(result.scores.row) & set(range(5, SIZE, 50))
    assert served_on(result, columns).predictions[-1] > 40


def test_time_without_a_column_follows_the_dates_of_a_newest_first_file(random):
    columns = drifting(random) | {"when": days(np.arange(SIZE))[::-1]}
    scores = trained(columns, validation={"method": "time"}, **FOREST).scores
    assert (scores.validation.column, scores.row.tolist()) == ("when", list(range(180)))


def test_time_without_a_column_is_rejected_between_dates_that_disagree(random):
    first, second = days(random.integers(999, size=(2, SIZE)))
    columns = drifting(random) | {"opened": first, "paid": second}
    assert_rejected(
        columns, r"name one in 'validation\.column'", target="y", validation={"method": "time"}
    )


def test_a_resolved_request_and_a_streamed_table_give_the_same_plan(random):
    customer = np.repeat(np.arange(150), 6)
    columns = {name: cells[customer] for name, cells in noise(random, 150).items()}
    columns |= {"id": np.arange(SIZE), "d": random.normal(size=SIZE)}
    table = table_of(columns | {"y": random.normal(size=150)[customer]})
    plan = plan_training(TrainingRequest(target="y"), table)
    write_parquet([table], file := io.BytesIO())
    streamed = StreamedTable(StoredTable(file), ThisMachine(HostResources(1, [], n_bytes=2**30)))
    assert plan.validation.method == "group"
    for other in (
        plan_training(plan.request, table),
        plan_training(TrainingRequest(target="y"), streamed),
    ):
        assert other.request == plan.request
        assert other.data.groups.tolist() == plan.data.groups.tolist()
