"""Values that differ only in letter case are one, unless they are codes."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import woodlot
from tests.model.onnx_runtime import assert_agrees
from tests.model.test_onnx_columns import as_rows, memorised
from tests.schema.tables import codes, column_of, profile_columns, raw
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.io import StoredTable, write_parquet
from woodlot.runtime.hosts import HostResources, ThisMachine
from woodlot.schema import Schema, Target
from woodlot.training.sources import LoadedTable, StreamedTable

CITIES = ["LEEDS", "Leeds", "Leeds", "leeds", "York", "Köln", "KÖLN", "Köln"]


def encoded(schema, cells):
    """The codes of JSON rows, which a file's must equal."""
    values = schema.encode_rows(as_rows(cells))[0].values[:, 0].tolist()
    assert schema.encode(raw("\n".join(["x", *cells])))[0].values[:, 0].tolist() == values
    return values


def test_labels_are_merged_in_their_commonest_spelling():
    table = column_of(["yes", "Yes", "Yes", "No", "NO", "NO"])
    target, _ = Target.infer(table, "x", None, None)
    assert (target.task, target.classes, target.positive_class) == ("binary", ["NO", "Yes"], "Yes")
    assert target.encode(table).tolist() == [1, 1, 1, 0, 0, 0]
    assert target.encode(raw("x\nYES\nno\n")).tolist() == [1, 0]
    assert Target.infer(table, "x", "binary", "no")[0].positive_class == "NO"


def test_categories_are_merged_but_the_table_keeps_its_cells():
    table = column_of(CITIES)
    schema = Schema.of_table(table, ["x"])
    assert table.data["x"].to_pylist() == CITIES
    assert schema.columns[0].categories == ["Köln", "Leeds", "York"]
    assert encoded(schema, ["lEEDS", "YORK", "köln", "Hull"]) == [1, 2, 0, UNSEEN_CATEGORY]
    commonest = profile_columns(table)[1].commonest
    assert {each.value: each.rows for each in commonest} == {"Leeds": 4, "Köln": 3, "York": 1}


def test_a_tie_does_not_depend_on_the_order_of_rows():
    for cells in (["YES", "Yes", "yes", "No"], ["No", "yes", "Yes", "YES"]):
        assert Target.infer(column_of(cells), "x", None, None)[0].classes == ["No", "Yes"]


@pytest.mark.parametrize(
    ("cells", "options", "n_categories"),
    [
        (["Yes", "yes", "No"], {"types": {"x": "category"}}, 3),
        (["a", "A", "b", "B"], {}, 4),
        (["AA", "Aa", "aa"], {}, 3),
        (["x7Kq", "x7kQ", "p2Zr"], {}, 3),
        (["Y", "y", "N", "n"], {}, 2),
        ([*"AB" * 20, "a"], {}, 2),
    ],
)
def test_only_codes_are_kept_apart(cells, options, n_categories):
    table = column_of(cells, **options)
    assert len(set(encoded(Schema.of_table(table, ["x"]), cells))) == n_categories
    assert len(Target.infer(table, "x", None, None)[0].classes) == n_categories


def test_beside_short_codes_another_case_is_another_code():
    assert encoded(Schema.of_table(column_of("aAb"), ["x"]), ["B"]) == [UNSEEN_CATEGORY]


def test_an_exact_match_wins_in_a_model_that_was_stored_with_both_spellings():
    column = {"name": "x", "type": "category", "categories": ["No", "Yes", "yes"]}
    schema = Schema.model_validate({"columns": [column]})
    assert encoded(schema, ["Yes", "yes", "NO"]) == [1, 2, 0]


def test_a_streamed_table_is_read_as_a_loaded_one(tmp_path):
    # The first row group knows only the spelling that is rarer in the whole table.
    table, path = column_of(["LEEDS"] * 3 + ["York"] + ["Leeds"] * 4), tmp_path / "table"
    write_parquet([table.with_data(table.data[:4]), table.with_data(table.data[4:])], path)
    streamed = StreamedTable(StoredTable(path), ThisMachine(HostResources(1, [tmp_path])))
    target, _ = Target.infer(streamed.select(["x"]), "x", None, None)
    assert target.classes == ["Leeds", "York"]
    for source in (streamed, LoadedTable(table)):
        assert source.targets(target).tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
        assert source.encode(["x"], np.arange(8))[0].columns[0].categories == ["Leeds", "York"]


@pytest.mark.parametrize(("types", "n_classes"), [(None, 3), ({"x": "category"}, 6)])
def test_a_dataset_stored_without_its_variants_is_merged_unless_types_kept_it_apart(
    types, n_classes, tmp_path
):
    write_parquet([column_of(CITIES, types=types)], tmp_path / "new")
    data = pq.read_table(tmp_path / "new")
    fields = json.loads(data.schema.metadata[b"woodlot"])
    for column in fields["columns"]:
        del column["case_variants"]
    pq.write_table(data.replace_schema_metadata({"woodlot": json.dumps(fields)}), tmp_path / "old")
    table = StoredTable(tmp_path / "old").read()
    assert len(Target.infer(table, "x", None, None)[0].classes) == n_classes
    assert codes(table.warnings) == ([] if types else ["case_variants"])


def test_a_frames_text_is_merged_and_its_categorical_dtype_is_not():
    frame, y = pd.DataFrame({"x": ["Leeds", "leeds", "Leeds", "York"]}), [1, 4, 1, 9]
    merged = woodlot.DecisionTreeRegressor().fit(frame, y)
    apart = woodlot.DecisionTreeRegressor().fit(frame.astype("category"), y)
    new = pd.DataFrame({"x": ["Leeds", "leeds", "YORK"]})
    assert merged.predict(new).tolist() == pytest.approx([2, 2, 9])
    assert apart.predict(new).tolist() == pytest.approx([1, 4, 9])


def test_onnx_takes_the_spellings_of_training_and_the_usual_cases():
    model = memorised([*["New York"] * 3, "nEW yORK", "Köln", *["Hull"] * 9])
    cells = ["New York", "nEW yORK", "NEW YORK", "new york", "New york", "Köln", "KÖLN", "Bath"]
    predictions = assert_agrees(model, as_rows(cells)).predictions
    assert [predictions.index(each) for each in predictions] == [0, 0, 0, 0, 0, 5, 5, 7]


def test_an_estimator_merges_labels_unless_they_are_categorical():
    X, y = [[0], [1], [2], [3]], pd.Series(["Yes", "yes", "Yes", "No"])
    with pytest.warns(UserWarning, match="'yes' was taken as 'Yes'"):
        model = woodlot.DecisionTreeClassifier().fit(X, y)
    assert model.predict(X).tolist() == ["Yes", "Yes", "Yes", "No"]
    assert model.fit(X, y.astype("category")).classes_.tolist() == ["No", "Yes", "yes"]
