"""A new per-row input is a request field, a `TrainingSet` field and a `COLUMN_INPUTS` entry."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.training import tables
from tests.training.tables import assert_rejected, customers, table_of, trained
from woodlot.base.arrays import Floats
from woodlot.base.data import PER_ROW, TrainingSet
from woodlot.batch.evaluate import EvaluationRequest, plan_evaluation
from woodlot.learners.linear import LinearRegressor
from woodlot.training import TrainingRequest, plan, rows
from woodlot.training.evaluation_tables import LoadedEvaluationTable

FIELDS = {"target": "spend", "ignore": ["churn", "tier"], "algorithm": "linear", "offset": "base"}


class OffsetRequest(TrainingRequest):
    offset: str | None = None


@dataclass(frozen=True, eq=False)
class OffsetTrainingSet(TrainingSet):
    offsets: Floats | None = field(default=None, metadata=PER_ROW)


def read_offsets(table, name, positions):
    return table.data[name].to_numpy()[positions]


@pytest.fixture(autouse=True)
def _with_offsets(monkeypatch):
    for module in (plan, tables):
        monkeypatch.setattr(module, "TrainingRequest", OffsetRequest)
    monkeypatch.setattr(rows, "TrainingSet", OffsetTrainingSet)
    entry = rows.ColumnInput("offsets", read_offsets, "every offset is 0")
    monkeypatch.setitem(rows.COLUMN_INPUTS, "offset", entry)


def with_offsets(size):
    columns = customers(size)
    return columns | {"base": columns["spend"] + 100, "w": np.arange(size) % 5}


def test_a_new_input_reaches_every_fit_and_is_not_a_feature(monkeypatch):
    seen, fit = [], LinearRegressor._fit_encoded

    def recording_fit(learner, data, context):
        seen.append(data)
        return fit(learner, data, context)

    monkeypatch.setattr(LinearRegressor, "_fit_encoded", recording_fit)

    model = trained(with_offsets(300), weight="w", **FIELDS).model

    assert model.schema.names == ["income", "plan"]
    assert [data.n_rows for data in seen] == [192] * 5 + [240]
    for data in seen:
        assert data.offsets == pytest.approx(data.targets + 100)


def test_a_new_input_is_read_from_an_evaluation_table():
    model, table = trained(with_offsets(300), **FIELDS).model, table_of(with_offsets(100))

    evaluation = plan_evaluation(EvaluationRequest(), model, LoadedEvaluationTable(table, table))

    assert evaluation.rows.data.offsets == pytest.approx(evaluation.rows.data.targets + 100)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"offset": "bse"}, "offset: no column 'bse'"),
        ({"features": ["base"]}, "'base' is in both 'offset' and 'features'"),
    ],
)
def test_a_new_inputs_column_is_checked(fields, message):
    assert_rejected(with_offsets(50), message, **FIELDS | fields)
