"""Short ways to make a table in a test."""

import csv
import io

from woodlot.io import read_file, read_rows
from woodlot.schema import ReadOptions, Schema, infer_table, profile_chunks


def raw(content, **options):
    return read_file(
        content.encode() if isinstance(content, str) else content, ReadOptions(**options)
    )


def typed(content, **options):
    """The typed table of a file's text or bytes, or of a list of JSON rows."""
    source = read_rows(content) if isinstance(content, list) else raw(content, **options)
    return infer_table(source, ReadOptions(**options))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def column_of(cells, **options):
    """A table whose column `x` holds these cells."""
    rows = [("n", "x"), *enumerate(cells)]
    return typed(as_csv(rows, delimiter=options.pop("separator", ",")), **options)


def schema_of(content, **options):
    table = typed(content, **options)
    return Schema.of_table(table, table.data.column_names)


def codes(warnings):
    return [warning["code"] for warning in warnings]


def profile_columns(table):
    return profile_chunks(table, [table.data])
