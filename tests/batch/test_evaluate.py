"""A model is evaluated only on rows that it was not trained on."""

import dataclasses
import io

import numpy as np
import pytest

from tests.training.tables import codes, table_of, trained
from woodlot.base.errors import InputError
from woodlot.batch.evaluate import EvaluationRequest, plan_evaluation, with_training_hashes
from woodlot.io import StoredTable, write_parquet
from woodlot.model import archive
from woodlot.training import TrainingRequest, plan_training
from woodlot.training.evaluation_tables import LoadedEvaluationTable

TREE = {"target": "y", "algorithm": "decision_tree"}


def export(n_rows, n_values=10**6):
    """A longer export starts with the rows of a shorter one."""
    cells = np.random.default_rng(0).integers(n_values, size=(n_rows, 4))
    return {"a": cells[:, 0] / 4, "b": cells[:, 1] / 4, "c": cells[:, 2] / 4, "y": cells[:, 3] % 2}


def part(columns, rows):
    return {name: cells[rows] for name, cells in columns.items()}


def dataset(columns):
    table = table_of(columns)
    return LoadedEvaluationTable(table, table)


def evaluated(model, columns):
    plan = plan_evaluation(EvaluationRequest(), model, dataset(columns))
    return plan.rows.positions.tolist(), codes(plan)


@pytest.mark.parametrize("n_values", [10**6, 3])
def test_next_months_export_is_evaluated_on_its_new_rows(n_values):
    model = archive.from_bytes(archive.to_bytes(trained(export(1500, n_values), **TREE).model))
    assert evaluated(model, export(1800, n_values)) == (list(range(1500, 1800)), ["training_rows"])


def test_a_few_training_rows_are_found_among_many_new_ones():
    model = trained(export(500), **TREE).model
    assert evaluated(model, part(export(1000), slice(497, None)))[0] == list(range(3, 503))


@pytest.mark.parametrize("n_values", [2, 5, 10, 20])
def test_new_rows_that_equal_old_ones_by_chance_are_kept(n_values):
    model = trained(export(1500, n_values), **TREE).model
    new = part(export(2000, n_values), slice(1500, None))
    assert evaluated(model, new) == (list(range(500)), [])


def test_a_large_new_table_of_the_same_few_rows_is_kept_whole():
    model = trained(export(1000, 3), **TREE).model
    new = part(export(6000, 3), slice(1000, None))
    assert evaluated(model, new) == (list(range(5000)), [])


def test_one_rare_row_that_recurs_does_not_exclude_the_others():
    columns = export(1200, 3)
    columns["a"][[0, 1100]] = 9
    columns["b"][[0, 1100]] = columns["c"][[0, 1100]] = 0
    model = trained(part(columns, slice(1000)), **TREE).model
    assert evaluated(model, part(columns, slice(1000, None))) == (list(range(200)), [])


def test_a_part_of_a_table_of_copies_is_found():
    drawn = np.random.default_rng(1).integers(400, size=1000)
    model = trained(part(export(800), drawn), **TREE).model
    later = part(export(800), [*drawn[200:], *range(400, 800)])
    assert evaluated(model, later) == (list(range(800, 1200)), ["training_rows"])


def test_rows_that_were_only_held_out_count_as_new():
    result = trained(export(1000), refit=False, **TREE)
    assert evaluated(result.model, export(1000))[0] == result.scores.row.tolist()


def test_the_training_table_itself_is_named():
    model = trained(export(500), **TREE).model
    assert evaluated(model, export(500)) == (list(range(500)), ["training_dataset"])


def test_a_model_without_hashes_gets_them_from_its_table():
    columns = export(900)
    columns["y"] = np.where(np.arange(900) < 5, None, columns["y"])
    model = trained(part(columns, slice(600)), **TREE).model
    write_parquet([table_of(part(columns, slice(600)))], file := io.BytesIO())
    bare = dataclasses.replace(model, training_hashes=None)
    found = with_training_hashes(bare, StoredTable(file)).training_hashes
    assert sorted(found) == model.training_hashes.tolist()


def test_a_validation_dataset_loses_the_training_rows_too():
    request = TrainingRequest(validation={"method": "dataset", "dataset_id": "other"}, **TREE)
    table = table_of(export(500))
    plan = plan_training(request, table, lambda _: dataset(export(600)))
    assert plan.validation_rows.positions.tolist() == list(range(500, 600))
    with pytest.raises(InputError, match="is in the training table"):
        plan_training(request, table, lambda _: dataset(export(400)))
