"""An ordered dtype makes a column ordinal, in the library and in an uploaded file."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import woodlot
from woodlot.io import StoredTable, read_chunks, write_parquet
from woodlot.io.chunks import concat_chunks
from woodlot.schema import ReadOptions, Schema, infer_table

SIZES = ["small", "medium", "large", "huge"]
CELLS = ["large", "small", "medium", "small"] * 10


def uploaded(content):
    table = infer_table(concat_chunks(read_chunks(content, ReadOptions())), ReadOptions())
    write_parquet([table], file := io.BytesIO())
    table = StoredTable(file).read()
    return Schema.of_table(table, table.data.column_names)


def arrow_stream(*arrays):
    batches = [pa.record_batch({"size": array}) for array in arrays]
    with pa.ipc.new_stream(file := io.BytesIO(), batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return file.getvalue()


def polars_parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


PANDAS = pd.DataFrame({"size": pd.Categorical(CELLS, SIZES, ordered=True)})
POLARS = pl.DataFrame({"size": pl.Series(CELLS, dtype=pl.Enum(SIZES))})


@pytest.mark.parametrize(
    "schema_of",
    [
        lambda: Schema.of_frame(PANDAS),
        lambda: Schema.of_frame(POLARS),
        lambda: uploaded(PANDAS.to_parquet(row_group_size=7)),
        lambda: uploaded(polars_parquet(POLARS)),
        lambda: uploaded(arrow_stream(pa.array(PANDAS["size"]))),
    ],
    ids=["pandas", "polars", "pandas-parquet", "polars-parquet", "arrow"],
)
def test_the_declared_order_gives_the_ranks(schema_of):
    features, _ = schema_of().encode(pd.DataFrame({"size": ["huge", "small", "large"]}))
    assert features.values[:, 0].tolist() == [3, 0, 2]
    assert not features.category_counts.any()


@pytest.mark.parametrize(
    ("series", "categories"),
    [
        (pd.cut([1, 50, 5], [0, 2, 10, 100]), ["(0, 2]", "(2, 10]", "(10, 100]"]),
        (pd.Categorical([1, 3], [3, 2, 1], ordered=True), ["3", "2", "1"]),
        (pd.Categorical([1, "none"], ["none", 1, "many"], ordered=True), ["none", "1", "many"]),
    ],
    ids=["intervals", "numbers", "mixed"],
)
def test_categories_that_are_not_text_keep_their_order(series, categories):
    frame = pd.DataFrame({"size": series})
    schema = Schema.of_frame(frame)
    assert schema.columns[0].categories == categories
    assert schema.encode(frame)[0].values[:, 0].tolist() == frame["size"].cat.codes.tolist()


def test_uploaded_numbers_keep_their_order():
    codes = pa.array(pd.Categorical([1, 3, 2], [3, 2, 1], ordered=True))
    assert uploaded(arrow_stream(codes)).columns[0].categories == ["3", "2", "1"]


def test_an_order_is_not_guessed():
    forwards, backwards = (
        pa.array(pd.Categorical(CELLS, order, ordered=True)) for order in (SIZES, SIZES[::-1])
    )
    assert not uploaded(arrow_stream(forwards, backwards)).columns[0].ordered
    assert not Schema.of_frame(pd.DataFrame({"size": pd.Categorical(CELLS)})).columns[0].ordered


def test_an_estimator_constrains_an_ordered_categorical(tmp_path):
    y = PANDAS["size"].map({"small": 0, "medium": 5, "large": 3}).astype(float)
    model = woodlot.ExtremeBoostingRegressor(n_estimators=20, monotone_constraints={"size": 1})
    woodlot.save(model.fit(PANDAS, y), tmp_path / "model")
    predicted = woodlot.load(tmp_path / "model").predict([{"size": size} for size in SIZES])
    assert predicted[0] < predicted[1] == predicted[2] == predicted[3]
    with pytest.raises(ValueError, match="pass one again"):
        model.predict(np.zeros((1, 1)))


def test_a_resampler_invents_no_rank():
    X = PANDAS.assign(price=np.arange(40.0))
    resampled, _ = woodlot.SMOTE(random_state=0).fit_resample(X, np.arange(40) < 10)
    assert resampled["size"].dtype == X["size"].dtype
    assert (len(resampled), set(resampled["size"])) == (60, set(CELLS))
