"""Logged inputs give the features that were scored, however the rows were sent."""

import numpy as np
import pytest

from tests.api import as_csv
from woodlot.io import read_file
from woodlot.monitoring.inputs import encode_typed, read_sent
from woodlot.schema import ReadOptions, Schema, infer_table

TRAINING = [
    {
        "zone": ["07", "08", "x"][n % 3],
        "share": f"{n}%",
        "joined": f"{n + 13}/02/2024",
        "opens": f"{n + 8:02}:30",
        "member": ["yes", "no"][n % 2],
        "count": n,
    }
    for n in range(12)
]
SENT = [
    TRAINING[0] | {"id": 1, "zone": 7},
    TRAINING[1] | {"id": "007", "zone": "new", "count": "3", "member": True},
    {name.upper(): value for name, value in TRAINING[2].items()} | {"ID": 2.0},
    dict.fromkeys(TRAINING[0]),
]


@pytest.fixture(scope="module")
def schema():
    table = infer_table(read_file(as_csv(TRAINING), ReadOptions()), ReadOptions())
    return Schema.of_table(table, list(TRAINING[0]))


def test_json_rows_of_mixed_types_and_spellings(schema):
    cells, texts = read_sent(schema, SENT, ["id", "zone"])
    np.testing.assert_array_equal(
        encode_typed(schema, cells).values, schema.encode_rows(SENT)[0].values
    )
    assert cells["zone"].to_pylist() == ["07", "new", "x", None]
    assert texts["id"].to_pylist() == ["1", "007", "2", None]
    assert texts["zone"].to_pylist() == ["7", "new", "x", None]


def test_a_file_gives_the_same_table_as_its_json_rows(schema):
    from_file, texts = read_sent(schema, read_file(as_csv(TRAINING), ReadOptions()), ["id"])
    assert from_file == read_sent(schema, TRAINING, [])[0]
    assert texts["id"].null_count == len(TRAINING)
