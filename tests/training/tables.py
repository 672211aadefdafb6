"""Small tables, and the way from a request's fields to a result."""

import numpy as np

from woodlot.base.context import FitContext
from woodlot.io import read_rows
from woodlot.schema import ReadOptions, infer_table
from woodlot.training import TrainingRequest, plan_training, train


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


def trained(columns, context=None, **fields):
    return train(planned(columns, **fields), context or FitContext())


def served_on(outcome, columns):
    model = outcome.model
    return model.score(model.schema.encode_rows(rows_of(columns))[0])


def codes(result):
    return [warning["code"] for warning in result.warnings]
