"""Reading table files, and storing typed tables.

Any file      files.py detects the format, and content.py unpacks and decodes the bytes.
Each format   csv.py with csv_parser.py, excel.py, arrow.py for Parquet and Arrow, and json.py.
Untidy files  layout.py finds the header and the footer, and data_rows.py the data between them.
Long tables   chunks.py passes them through memory, and stored.py keeps them as Parquet.
"""

from woodlot.io.files import read_chunks, read_file
from woodlot.io.json import read_rows
from woodlot.io.stored import StoredTable, write_parquet

__all__ = ["StoredTable", "read_chunks", "read_file", "read_rows", "write_parquet"]
