"""Tables: reading, typing and turning them into feature matrices.

bytes -> `read_file` -> `RawTable` -> `infer_table` -> `Table` -> `Schema.encode` -> features.
At prediction time a `RawTable` goes straight to `Schema.encode`, and is read by the model's rules.
"""

from woodlot.schema.columns import Column
from woodlot.schema.features import Schema
from woodlot.schema.inference import infer_table
from woodlot.schema.labels import Label, find_label
from woodlot.schema.options import ColumnType, Reading, ReadOptions
from woodlot.schema.positive_class import default_positive_index
from woodlot.schema.profiles import ColumnProfile, profile_columns
from woodlot.schema.readers.files import read_file
from woodlot.schema.readers.json_objects import read_rows
from woodlot.schema.readers.limits import LimitError, Limits
from woodlot.schema.stored import StoredTable, write_parquet
from woodlot.schema.tables import RawTable, Table, json_rows
from woodlot.schema.target import Target, Task

__all__ = [
    "Column",
    "ColumnProfile",
    "ColumnType",
    "Label",
    "LimitError",
    "Limits",
    "RawTable",
    "ReadOptions",
    "Reading",
    "Schema",
    "StoredTable",
    "Table",
    "Target",
    "Task",
    "default_positive_index",
    "find_label",
    "infer_table",
    "json_rows",
    "profile_columns",
    "read_file",
    "read_rows",
    "write_parquet",
]
