"""Turns the rows of requests into typed columns, which encode to the same features again."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from woodlot.base.data import FeatureMatrix
from woodlot.monitoring.keys import key_texts
from woodlot.schema import RawTable, Schema, Table
from woodlot.schema.cells import DistinctCells, is_text, json_column
from woodlot.schema.encoders import CategoryEncoder, ModelColumn, encoder_for
from woodlot.schema.parsing import STORAGE_TYPES, convert_readable
from woodlot.schema.sources import SourceColumn, locate
from woodlot.schema.tables import match_names

SentRows = Sequence[Mapping[str, Any]] | RawTable | Table
"""Rows that a model has scored, so they have all its inputs."""


def read_sent(
    schema: Schema, sent: SentRows, others: Sequence[str]
) -> tuple[pa.Table, dict[str, pa.ChunkedArray]]:
    """The model's inputs, typed by its rules, and the text of some other columns.

    The text is null where a row lacks the column. An input may be among `others` too.
    """
    names = [column.name for column in schema.inputs]
    if isinstance(sent, RawTable | Table):
        table = sent.cells if isinstance(sent, RawTable) else sent.data
        # These are located apart, as in scoring, because a file's format is judged from them all.
        sources = locate(sent, schema.columns) + locate(sent, schema.inputs[len(schema.columns) :])
        absent = pa.chunked_array([pa.nulls(table.num_rows, pa.string())])
        spellings = _spellings([], others, table.column_names)
        cells = [absent if name is None else table[name] for name in spellings]
    else:
        cells = _json_columns(sent, names, others)
        sources = [SourceColumn(cells.pop(0), column, []) for column in schema.inputs]
    typed = pa.table(list(map(_typed, schema.inputs, sources)), names)
    return typed, dict(zip(others, map(key_texts, cells), strict=True))


def encode_typed(schema: Schema, cells: pa.Table) -> FeatureMatrix:
    """The features of a table that has the typed inputs from `read_sent`."""
    inputs = cells.select([column.name for column in schema.inputs])
    return schema.encode(Table(inputs, list(schema.inputs)))[0]


def named_columns(request: Mapping[str, Any]) -> list[str]:
    """The columns other than features that it takes to run a training request again."""
    validation, slices = request.get("validation"), request.get("slices")
    named = [
        request.get("weight"),
        validation.get("column") if isinstance(validation, dict) else None,
        *(slices if isinstance(slices, list) else ()),
    ]
    return list(dict.fromkeys(name for name in named if name and isinstance(name, str)))


def _spellings(
    inputs: Sequence[str], others: Sequence[str], present: Sequence[str]
) -> list[str | None]:
    """Each column's name as it was sent, or None if it was not."""
    spelled = match_names(inputs, present)
    return [*map(spelled.get, inputs), *(match_names([n], present).get(n) for n in others)]


def _json_columns(
    rows: Iterable[Mapping[str, Any]], inputs: Sequence[str], others: Sequence[str]
) -> list[pa.ChunkedArray]:
    spellings = cache(lambda present: _spellings(inputs, others, present))
    columns: list[list[Any]] = [[] for _ in (*inputs, *others)]
    for present, alike in groupby(rows, tuple):
        run = list(alike)
        for column, name in zip(columns, spellings(present), strict=True):
            column.extend([None] * len(run) if name is None else map(itemgetter(name), run))
    return [pa.chunked_array([json_column(column)]) for column in columns]


def _typed(column: ModelColumn, source: SourceColumn) -> pa.ChunkedArray:
    if column.type != "category" or (is_text(source.cells) and not column.matching):
        values, _ = convert_readable(source.cells, source.column)
        return values.cast(STORAGE_TYPES[column.type], safe=False)
    # The number 7 matches the category "07", which its text would not. And an imported model may
    # have categories that differ only in their padding.
    encoder = encoder_for(column.model_copy(update={"missing": source.column.missing}))
    assert isinstance(encoder, CategoryEncoder)
    distinct = DistinctCells.of(source.cells)
    texts = [
        column.categories[int(code)] if (code := encoder.encode_cell(c)) >= 0 else encoder.parser(c)
        for c in distinct.cells
    ]
    return pa.chunked_array([pa.array(texts, pa.string()).take(distinct.index_of_row)])
