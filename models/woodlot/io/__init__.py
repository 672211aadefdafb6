"""Reading table files, and storing typed tables."""

from woodlot.io.files import read_chunks, read_file
from woodlot.io.json import read_rows
from woodlot.io.stored import StoredTable, write_parquet

__all__ = ["StoredTable", "read_chunks", "read_file", "read_rows", "write_parquet"]
