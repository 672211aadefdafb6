"""Tables: reading, typing and turning them into feature matrices.

bytes -> `read_file` -> `RawTable` -> `infer_table` -> `Table` -> `Schema.encode` -> features.
A long file takes the same way in parts, through `read_parts` and `type_parts`.
At prediction time a `RawTable` goes straight to `Schema.encode`, and is read by the model's rules.
"""

from woodlot.schema.columns import Column
from woodlot.schema.features import Schema
from woodlot.schema.labels import Label, find_label
from woodlot.schema.options import ColumnType, Reading, ReadOptions
from woodlot.schema.positive_class import default_positive_index
from woodlot.schema.profiles import ColumnProfile, profile_parts
from woodlot.schema.readers.files import read_file, read_parts
from woodlot.schema.readers.json_objects import read_rows
from woodlot.schema.stored import StoredTable, write_parquet
from woodlot.schema.tables import RawTable, Table, json_rows
from woodlot.schema.target import Target, Task
from woodlot.schema.typed_parts import infer_table, type_parts

__all__ = [
    "Column",
    "ColumnProfile",
    "ColumnType",
    "Label",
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
    "profile_parts",
    "read_file",
    "read_parts",
    "read_rows",
    "type_parts",
    "write_parquet",
]
