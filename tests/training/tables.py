"""Small tables, and helpers that check, plan or train a request on them."""

import io

import numpy as np
import pytest

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.io import StoredTable, read_rows, write_parquet
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import ReadOptions, infer_table, profile_chunks
from woodlot.training import TrainingRequest, check_training, plan_training, train
from woodlot.training.placement import Resources


def rows_of(columns):
    cells = [np.asarray(column, dtype=object).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def table_of(columns):
    return infer_table(read_rows(rows_of(columns)), ReadOptions())


def customers(size=300):
    """Two features, then a binary, a multiclass and a regression target that depend on them."""
    rng = np.random.default_rng(0)
    income, plan = rng.normal(size=size), rng.choice(["basic", "pro", "team"], size)
    spend = 2 * income + (plan == "pro") + rng.normal(0, 0.7, size)
    return {
        "income": income,
        "plan": plan,
        "churn": np.where(spend < -1, "gone", "stayed"),
        "tier": np.array(["low", "middle", "top"])[np.digitize(spend, [-0.5, 1.5])],
        "spend": spend,
    }


def planned(columns, **fields):
    return plan_training(TrainingRequest(**fields), table_of(columns))


def checked(columns, **fields):
    """What the API computes before it queues the job: the target and the warnings."""
    write_parquet([table_of(columns)], file := io.BytesIO())
    stored = StoredTable(file)
    counts = {each.name: each.distinct for each in profile_chunks(stored.header, stored.chunks())}
    resources = Resources(ThisMachine(HostResources(1, [])))
    return check_training(TrainingRequest(**fields), stored, counts, resources)


def assert_rejected(columns, message, **fields):
    """Planning rejects the request, and the API's check rejects it with the same error."""
    errors = []
    for step in (planned, checked):
        with pytest.raises(InputError, match=message) as caught:
            step(columns, **fields)
        errors.append(caught.value.args)
    assert errors[0] == errors[1]


def trained(columns, context=None, **fields):
    return train(planned(columns, **fields), context or FitContext())


def served_on(result, columns):
    model = result.model
    return model.score(model.schema.encode_rows(rows_of(columns))[0])


def codes(result):
    return [warning["code"] for warning in result.warnings]
