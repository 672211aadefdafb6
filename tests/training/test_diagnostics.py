import dataclasses

import numpy as np
import pytest

from tests.explain.models import prepared
from tests.training.tables import customers, rows_of, trained
from woodlot.training.diagnostics import (
    warn_of_duplicates,
    warn_of_scarce_classes,
    warn_of_target_leaks,
)

SIZE = 2000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def flagged(check, **columns):
    data, schema, _ = prepared(rows_of(columns), "y")
    return {warning.get("column"): warning["message"] for warning in check(data, schema)}


def test_a_leak_is_found_in_numbers_categories_and_missing_values(random):
    y = random.random(SIZE) < 0.3
    nearly = y ^ (random.random(SIZE) < 0.01)
    found = flagged(
        warn_of_target_leaks,
        y=y,
        refund=nearly * random.uniform(1, 9, SIZE),
        status=np.where(nearly, "closed", random.choice(["open", "new"], SIZE)),
        boat=np.where(nearly, random.integers(300, size=SIZE), None),
        strong=2.5 * y + random.normal(size=SIZE),
        ticket=[f"T{number}" for number in random.integers(1500, size=SIZE)],
        constant=np.ones(SIZE),
    )
    assert set(found) == {"refund", "status", "boat"}
    assert found["boat"].startswith("whether column 'boat' is empty")


def test_a_leak_is_found_for_a_rare_class_several_classes_and_regression(random):
    amount, noise = random.lognormal(size=SIZE), random.normal(size=SIZE)
    honest = np.log(amount) + noise / 3
    for y in (amount > np.sort(amount)[-12], np.digitize(amount, [0.5, 2]), amount**2):
        assert set(flagged(warn_of_target_leaks, y=y, amount=amount, honest=honest)) == {"amount"}


def test_a_claims_amount_gives_away_whether_there_was_a_claim(random):
    risk = random.normal(size=SIZE)
    y = random.poisson(np.exp(risk) * 3) * (risk + random.normal(size=SIZE) > 0)
    amount = (y > 0) * random.lognormal(size=SIZE)

    found = flagged(warn_of_target_leaks, y=y, amount=amount, risk=risk)

    assert set(found) == {"amount"}
    assert "whether the target is zero" in found["amount"]


def test_a_sorted_file_duplicates_and_groups_are_not_leaks(random):
    y, size = np.arange(100) < 50, random.normal(size=100)
    columns = {"y": np.repeat(y, 20), "size": np.repeat(size, 20), "flat": np.ones(SIZE)}
    assert not flagged(warn_of_target_leaks, **columns)
    data, schema, _ = prepared(rows_of(columns | {"visit": random.normal(size=SIZE)}), "y")
    assert warn_of_target_leaks(data, schema)
    assert not warn_of_target_leaks(dataclasses.replace(data, groups=np.arange(SIZE) // 20), schema)


def copies(random, columns, rows):
    data = prepared(rows_of({name: cells[rows] for name, cells in columns.items()}), "y")[0]
    training, held_out = np.split(random.permutation(len(rows)), [len(rows) * 4 // 5])
    return [warning["message"] for warning in warn_of_duplicates(data, training, held_out)]


def test_duplicates_across_a_fold_are_counted(random):
    columns = {f"x{at}": random.integers(3, size=SIZE).astype(float) for at in range(20)}
    columns["x0"] = np.where(columns["x0"], columns["x0"], None)
    columns["y"], rows = np.arange(SIZE) < 20, np.arange(SIZE)
    assert not copies(random, columns, rows)
    (message,) = copies(random, columns | {"y": rows / 7}, np.tile(rows, 2))
    assert int(message.split()[1].rstrip("%")) == pytest.approx(80, abs=6)
    (message,) = copies(random, columns, np.append(rows, np.tile(rows[:20], 3)))
    assert "of class True" in message


def test_a_table_of_coarse_columns_may_repeat_itself(random):
    columns = {name: random.integers(2, size=SIZE) for name in "abcy"}
    assert not copies(random, columns, np.arange(SIZE))


def test_few_positives_are_counted_once_however_often_they_were_held_out():
    rows = np.arange(600)
    data = prepared(rows_of({"x": rows, "y": np.where(rows % 10, "ok", "fraud")}), "y")[0]
    assert not warn_of_scarce_classes(data, rows)
    (warning,) = warn_of_scarce_classes(data, np.tile(rows[:120], 5))
    assert "only 12 held-out rows of class 'fraud'" in warning["message"]


def test_a_class_that_is_never_held_out_is_named():
    columns = customers()
    columns["tier"] = np.where(np.arange(300) < 10, "trial", columns["tier"])
    fields = {"features": ["income"], "algorithm": "linear", "validation": {"method": "time"}}
    result = trained(columns, target="tier", **fields)
    (warning,) = [each for each in result.warnings if each["code"] == "class_absent"]
    assert "'trial'" in warning["message"]
