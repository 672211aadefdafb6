"""The columns that a scored table copies. Typing must not change them: 1.10 may be a key."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.io import StoredTable
from woodlot.io.chunks import Rechunker
from woodlot.schema import Column, RawTable, Table
from woodlot.schema.cells import cell_texts, is_text


def own_cells(parts: Iterable[RawTable], names: Mapping[str, str]) -> Iterator[Table]:
    """Columns as the text that their file holds, under their names in the scored table."""
    columns = [Column(name=name, type="text") for name in names.values()]
    for part in parts:
        cells = [part.cells[name] for name in names]
        texts = [each.cast(pa.string()) if is_text(each) else cell_texts(each) for each in cells]
        yield Table(pa.table(texts, list(names.values())), columns)


def changed_by_typing(
    own: StoredTable, table: StoredTable, names: Mapping[str, str]
) -> dict[str, str]:
    """The columns whose typed values would say something else than their cells do."""
    names = {old: new for old, new in names.items() if new in own.header.data.column_names}
    typed, changed = Rechunker(table.chunks(list(names))), set[str]()
    for part in own.chunks():
        values = typed.take(part.num_rows)
        changed.update(
            old
            for old, new in names.items()
            if old not in changed and not _says_the_same(values[old], part[new])
        )
    return {old: new for old, new in names.items() if old in changed}


def _says_the_same(values: pa.ChunkedArray, cells: pa.ChunkedArray) -> bool:
    written, cells = values.cast(pa.string()).fill_null(""), cells.fill_null("")
    is_same = pc.equal(written, cells)
    if not is_text(values):
        is_same = pc.or_(is_same, pc.equal(pc.binary_join_element_wise(written, ".0", ""), cells))
    return bool(pc.all(is_same).as_py())


def with_cells(part: Table, cells: pa.Table) -> Table:
    """Some rows of the scored table, with these columns as text."""
    names, own = part.data.column_names, set(cells.column_names)
    arrays = [(cells if name in own else part.data)[name] for name in names]
    columns = [
        Column(name=column.name, type="text") if column.name in own else column
        for column in part.columns
    ]
    return Table(pa.table(arrays, names), columns)
