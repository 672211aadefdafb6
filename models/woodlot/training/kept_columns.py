"""The columns that a scored table copies. Typing must not change them: 1.10 may be a key."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.schema import Column, RawTable, StoredTable, Table


def changed_by_typing(
    names: Sequence[str], table: StoredTable, source: RawTable
) -> dict[str, pa.ChunkedArray]:
    """The file's own cells, of the columns whose typed values would be written another way."""
    changed = {}
    for name in names:
        cells = source.cells[name]
        if cells.type not in (pa.string(), pa.large_string()):
            continue
        written = table.read([name]).data[name].cast(pa.string()).fill_null("")
        is_same = pc.equal(written, cells.fill_null(""))
        if not table.head.column(name).holds_words:
            padded = pc.binary_join_element_wise(written, ".0", "")
            is_same = pc.or_(is_same, pc.equal(padded, cells.fill_null("")))
        if not pc.all(is_same).as_py():
            changed[name] = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.string())
    return changed


def with_cells(part: Table, cells: Mapping[str, pa.ChunkedArray], rows: slice) -> Table:
    """Some rows of the scored table, with these columns as text."""
    names = part.data.column_names
    arrays = [cells[name][rows] if name in cells else part.data[name] for name in names]
    columns = [
        Column(name=column.name, type="text") if column.name in cells else column
        for column in part.columns
    ]
    return Table(pa.table(arrays, names), columns)
