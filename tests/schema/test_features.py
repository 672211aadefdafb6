"""A model reads new rows by the rules of its training, however they are sent."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.schema.tables import codes, raw, schema_of, typed
from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.errors import InputError
from woodlot.io import read_rows
from woodlot.schema import Schema

TRAINING = """width,fruit,ripe,picked,at
1.5,fig,true,2024-02-01 06:30,09:00
2,kiwi,false,2024-03-15 18:00,10:30
,plum,true,2023-12-31 00:00,23:59:59
"""
ROW = {"width": 1.5, "fruit": "fig", "ripe": True, "picked": "2024-02-01 06:30", "at": "09:00"}


@pytest.fixture(scope="module")
def schema():
    return schema_of(TRAINING)


def encoded(schema, source):
    features, warnings = (schema.encode_rows if isinstance(source, list) else schema.encode)(source)
    return features.values.tolist(), codes(warnings)


def test_features(schema):
    stamp = datetime(2024, 2, 1, 6, 30, tzinfo=UTC).timestamp()
    assert encoded(schema, [ROW]) == ([[1.5, 0, 1, stamp, 2, 1, 3, 6.5, 9 * 3600]], [])
    assert schema.feature_names[3:6] == ["picked", "picked (month)", "picked (day)"]
    assert schema.feature_columns == [0, 1, 2, 3, 3, 3, 3, 3, 4]
    assert schema.category_counts.tolist() == [0, 3, 0, 0, 0, 0, 0, 0, 0]


def test_decoding_gives_the_table_back(schema):
    table = typed(TRAINING)
    assert schema.decode(schema.encode(table)[0]) == table.data


def test_a_schema_survives_json_and_pickle(schema):
    expected = encoded(schema, [ROW])
    for copy in (
        Schema.model_validate_json(schema.model_dump_json()),
        pickle.loads(pickle.dumps(schema)),
    ):
        assert copy == schema
        assert encoded(copy, [ROW]) == expected


def test_columns_match_by_name_in_any_order_and_case():
    schema = schema_of("width,height\n1,2\n")
    assert encoded(schema, raw("note; HEIGHT ;Width\nx;20;10\n")) == ([[10, 20]], [])
    assert encoded(schema, [{"Height": 20, "width": 10, "note": [1]}]) == ([[10, 20]], [])


def test_large_whole_numbers_stay_apart():
    stamps = [1800000000, 1800000010, 1800000020]
    table = typed([{"ts": stamp} for stamp in stamps])
    assert encoded(Schema.of_table(table, ["ts"]), table)[0] == [[stamp] for stamp in stamps]


def test_unseen_is_not_missing():
    schema = schema_of("plan,pulse\nbasic,60\npro,70\n,80\n")
    rows = [{"plan": "trial", "pulse": None}, {"plan": None, "pulse": 0}]
    features, warnings = schema.encode_rows(rows)
    assert_array_equal(features.values, [[UNSEEN_CATEGORY, np.nan], [np.nan, 0]])
    assert [(n["code"], n.get("column")) for n in warnings] == [
        ("unseen_category", "plan"),
        ("unexpected_missing", "pulse"),
    ]
    assert "'trial'" in warnings[0]["message"]


def test_a_misspelt_category_gets_a_suggestion():
    schema = schema_of("plan\nbasic\npro\n")
    (near,), (far,) = (schema.encode_rows([{"plan": word}])[1] for word in ("basik", "enterprise"))
    assert near["message"].endswith("; did you mean 'basic'?")
    assert "did you mean" not in far["message"]


def test_a_signed_nan_is_missing_in_a_row_as_in_a_file():
    schema = schema_of("pulse\n60\n-nan\n70\n")
    assert np.isnan(schema.encode_rows([{"pulse": "-nan"}])[0].values).all()


def test_codes_read_alike_as_csv_and_json():
    schema = schema_of("code,region\n007,NA\nA12,EU\n")
    assert encoded(schema, raw("code,region\n007,NA\n")) == ([[0, 1]], [])
    assert encoded(schema, [{"code": "007", "region": "NA"}]) == ([[0, 1]], [])


@pytest.mark.parametrize(
    ("column", "sent", "same_as"),
    [
        ("width", " 3.5", 3.5),
        ("width", "3,5", 3.5),
        ("width", "NA", None),
        ("width", " ", None),
        ("fruit", " kiwi", "kiwi"),
        ("fruit", "?", None),
        ("ripe", "FALSE", False),
        ("ripe", 0, False),
        ("picked", "2024-02-01T06:30Z", "1 Feb 2024 6:30 am"),
    ],
)
def test_text_is_read_as_a_training_cell(schema, column, sent, same_as):
    features, _ = schema.encode_rows([ROW | {column: sent}, ROW | {column: same_as}])
    assert_array_equal(*features.values)


def test_json_values_match_categories_by_text_or_value():
    schema = schema_of("size,member\n1.50,No\n2,Yes\nXL,No\n")
    rows = [{"size": 1.5, "member": True}, {"size": 2.0, "member": False}]
    assert encoded(schema, rows) == ([[0, 1], [1, 0]], [])


def test_a_text_column_can_be_a_feature():
    table = typed("id\n007\n012\n")
    assert table.columns[0].type == "text"
    assert encoded(Schema.of_table(table, ["id"]), table) == ([[0], [1]], [])


@pytest.mark.parametrize(
    ("row", "code", "message"),
    [
        (ROW | {"width": "wide"}, "unreadable_value", "row 2, column 'width': 'wide'"),
        (ROW | {"width": float("inf")}, "unreadable_value", "row 2, column 'width': inf"),
        (ROW | {"width": 10**400}, "unreadable_value", "row 2, column 'width': 1000"),
        (ROW | {"width": [1]}, "unreadable_value", "row 2, column 'width'"),
        (ROW | {"ripe": 2}, "unreadable_value", "row 2, column 'ripe': 2"),
        (ROW | {"picked": "01/02/2024"}, "unreadable_value", "day or its month first"),
        ({k: v for k, v in ROW.items() if k != "at"}, "missing_column", "row 2 has no column 'at'"),
    ],
)
def test_refusals_name_the_row_and_column(schema, row, code, message):
    for source in ([ROW, row], read_rows([ROW, row])):
        with pytest.raises(InputError, match=message) as refusal:
            encoded(schema, source)
        assert refusal.value.code == code


POINTS, COMMAS = "a,b\n0.5,1.5\n", "a;b\n0,5;1,5\n"


@pytest.mark.parametrize(
    ("training", "content", "options", "values", "warnings"),
    [
        (POINTS, "a;b\n2,5;3\n", {}, [2.5, 3], []),
        (COMMAS, "a,b\n2.5,3\n", {}, [2.5, 3], []),
        (POINTS, "a,b\n1.234,3\n", {}, [1.234, 3], []),
        (COMMAS, "a;b\n1,234;3\n", {}, [1.234, 3], []),
        (POINTS, "a;b\n1,234;3\n", {}, [1.234, 3], ["ambiguous_number"]),
        (POINTS, "a;b\n1.234;2,5\n", {}, [1234, 2.5], ["ambiguous_number"]),
        (POINTS, 'a,b\n"1,234",3\n', {}, [1234, 3], ["ambiguous_number"]),
        (COMMAS, "a,b\n1.234,3\n", {}, [1.234, 3], ["ambiguous_number"]),
        (POINTS, "a;b\n1.234;3\n", {"decimal": ","}, [1234, 3], []),
    ],
)
def test_a_file_may_use_another_decimal_mark(training, content, options, values, warnings):
    assert encoded(schema_of(training), raw(content, **options)) == ([values], warnings)


def test_dates_keep_the_order_of_training():
    schema = schema_of("day\n13/02/2024\n")
    assert encoded(schema, raw("day\n01/02/2024\n")) == encoded(schema, [{"day": "2024-02-01"}])
    with pytest.raises(InputError, match="day first"):
        schema.encode(raw("day\n02/13/2024\n"))


def test_a_frame_is_typed_by_its_dtypes():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "word": ["NA", "7"],
            "level": pd.Categorical([30, 20]),
            "ok": [True, False],
            "when": pd.to_datetime(["1970-01-02 01:00+01:00", None]),
            "mixed": [1, "a"],
        },
        index=["p", "q"],
    )
    schema = Schema.of_frame(frame)
    assert_array_equal(
        schema.encode(frame[frame.columns[::-1]])[0].values,
        [[1, 1, 1, 1, 86_400, 1, 2, 4, 0, 0], [np.nan, 0, 0, 0, *[np.nan] * 5, 1]],
    )
    assert encoded(Schema.of_array(2), [{"x1": 2, "x0": 1}]) == ([[1, 2]], [])


FLOATS = st.floats(allow_infinity=False, allow_nan=False)
ROWS = st.fixed_dictionaries(
    {
        "width": FLOATS
        | FLOATS.map(repr)
        | st.integers(-(2**70), 2**70)
        | st.sampled_from([None, "", "NA", "1,234", "1.234", " 2,5", "$3"]),
        "fruit": st.sampled_from([None, "fig", " plum", "pear", "NA", 1, 1.5, True]),
        "ripe": st.sampled_from([None, True, False, "yes", "False", 1]),
        "picked": st.none() | st.datetimes().map(datetime.isoformat) | st.dates().map(str),
        "at": st.none() | st.times().map(str),
    }
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(ROWS, min_size=1, max_size=4))
def test_a_row_is_encoded_alike_in_any_batch_and_by_either_path(schema, rows):
    features, warnings = schema.encode_rows(rows)
    table_features, table_warnings = schema.encode(read_rows(rows))
    assert_array_equal(table_features.values, features.values)
    assert table_warnings == warnings
    assert not np.isinf(features.values).any()
    for row, values in zip(rows, features.values, strict=True):
        assert_array_equal(schema.encode(read_rows([row]))[0].values[0], values)


def test_threads_change_neither_a_large_frames_features_nor_its_warnings(schema):
    rows = [ROW, ROW | {"fruit": "pear", "width": 1e9}, ROW | {"ripe": None}]
    frame = pd.DataFrame(rows).iloc[np.arange(50_000) % 3]
    (alone, expected), (together, warnings) = (schema.encode(frame, count) for count in (1, 3))
    assert_array_equal(together.values, alone.values)
    assert_array_equal(together.values[:3], schema.encode_rows(rows)[0].values)
    assert warnings == expected
    assert len({each["column"] for each in warnings}) > 1
