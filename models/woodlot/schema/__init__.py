"""Infers the types of a table's columns, and encodes them as feature matrices.

bytes -> `read_file` -> `RawTable` -> `infer_table` -> `Table` -> `Schema.encode` -> features. A
long file takes the same path in chunks, through `read_chunks` and `infer_chunks`. At prediction
time a `RawTable` goes straight to `Schema.encode`, which parses it by the model's rules.
"""

from woodlot.schema.chunked_inference import infer_chunks, infer_table
from woodlot.schema.columns import Column
from woodlot.schema.features import Schema
from woodlot.schema.labels import Label, default_positive_index, find_label
from woodlot.schema.options import ColumnType, Reading, ReadOptions
from woodlot.schema.profiles import ColumnProfile, profile_chunks
from woodlot.schema.tables import RawTable, Table, json_rows
from woodlot.schema.target import Target, Task

__all__ = [
    "Column",
    "ColumnProfile",
    "ColumnType",
    "Label",
    "RawTable",
    "ReadOptions",
    "Reading",
    "Schema",
    "Table",
    "Target",
    "Task",
    "default_positive_index",
    "find_label",
    "infer_chunks",
    "infer_table",
    "json_rows",
    "profile_chunks",
]
