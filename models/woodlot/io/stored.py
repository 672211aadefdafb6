"""Stores a typed table as Parquet, with its parsing rules and warnings in the metadata."""

import copy
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, BeforeValidator

from woodlot.base.errors import check_version
from woodlot.base.warnings import WarningItem, warn
from woodlot.io.chunks import Rechunker
from woodlot.schema.cells import is_text
from woodlot.schema.columns import Column
from woodlot.schema.content import with_content_of, without_outdated
from woodlot.schema.labels import find_case_variants, variants_warning
from woodlot.schema.tables import Table

_METADATA_KEY = b"woodlot"
_FORMAT_VERSION = 1
_GROUP_CELLS = 2**20
_MIN_GROUP_ROWS, _MAX_GROUP_ROWS = 2**12, 2**17
_MAX_GROUP_CELLS, _MAX_GROUP_BYTES = 2**23, 2**26
_GROUPS_FOR_CONTENT = 8
_HARDLY_COMPRESSIBLE = (pa.float64(), pa.timestamp("us"))
_MAX_METADATA_BYTES = 2**31 - 1
"""By default pyarrow writes metadata of any size, but reads back only 100 MB."""


class _Metadata(BaseModel):
    """Stored datasets must stay readable, so a new field needs a default."""

    version: int
    columns: list[Column]
    notices: list[Annotated[WarningItem, BeforeValidator(lambda stored: warn(**stored))]]
    """The table's warnings. Release 0.1.0 wrote a null `column` where there was none."""


def write_parquet(chunks: Iterable[Table], sink: Any) -> None:
    """Write to a path or a binary file. The last chunk supplies the columns and the warnings."""
    rest = iter(chunks)
    first = last = next(rest)

    def tables() -> Iterator[pa.Table]:
        nonlocal last
        yield first.data
        for last in rest:
            yield last.data

    schema, rows = first.data.schema, Rechunker(tables())
    n_rows = min(max(_MIN_GROUP_ROWS, _GROUP_CELLS // len(schema)), _MAX_GROUP_ROWS)
    n_rows = min(n_rows, _MAX_GROUP_CELLS // len(schema))
    # pyarrow's default statistics, dictionaries and compression make writing up to ten times
    # slower. Nothing reads the statistics, and floats gain little from the other two.
    with pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[name for name in schema.names if _has_repeated_strings(first.data[name])],
        compression={
            f.name: "none" if f.type in _HARDLY_COMPRESSIBLE else "snappy" for f in schema
        },
        write_statistics=False,
        store_schema=False,
    ) as writer:
        while (group := rows.take(n_rows, _MAX_GROUP_BYTES)).num_rows:
            writer.write_table(group, n_rows)
        metadata = _Metadata(version=_FORMAT_VERSION, columns=last.columns, notices=last.warnings)
        writer.add_key_value_metadata({_METADATA_KEY: metadata.model_dump_json()})


def _has_repeated_strings(values: pa.ChunkedArray) -> bool:
    top = values[:_MIN_GROUP_ROWS]
    return is_text(top) and pc.count_distinct(top).as_py() < 0.9 * len(top)


class StoredTable:
    """A file from `write_parquet`, of which only the requested columns and rows are read.

    It keeps no file open, so threads can share it and it can be sent to other machines.
    """

    def __init__(self, source: Any, filesystem: Any = None) -> None:
        self._source, self._filesystem, self._footer = source, filesystem, None
        with self._opened() as file:
            self._footer, schema = file.metadata, file.schema_arrow
        fields = json.loads(self._footer.metadata[_METADATA_KEY])
        check_version("the dataset", fields["version"], _FORMAT_VERSION)
        metadata = _Metadata.model_validate(fields)
        no_rows = schema.remove_metadata().empty_table()
        self.header = Table(no_rows, metadata.columns, metadata.notices)
        """The table without its rows."""
        sizes = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
        self.groups = [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]
        """The row range of each Parquet row group."""
        self.n_rows: int = file.metadata.num_rows
        if "case_variants" not in metadata.columns[0].model_fields_set:
            self._find_case_variants()

    def _find_case_variants(self) -> None:
        """Fill in `case_variants` for a file from release 0.1.0, which stored only a warning."""
        for index, warning in enumerate(self.header.warnings):
            if warning["code"] == "case_variants" and "column" in warning:
                column = self.header.column(warning["column"])
                chunks = (self.read([column.name], at).data[0] for at in range(len(self.groups)))
                column.case_variants = find_case_variants(chunks)
                if column.case_variants:
                    rarer, commonest = next(iter(column.case_variants.items()))
                    self.header.warnings[index] = variants_warning(column, [commonest, rarer])

    def with_header(self, header: Table) -> "StoredTable":
        """The same file, with other rules or warnings for its columns."""
        changed = copy.copy(self)
        changed.header = header
        return changed

    def with_content(self) -> "StoredTable":
        """The table with the `content` of each column of strings, which release 0.1.0 lacked."""
        columns = [
            self._with_content(column) if column.holds_strings and not column.content else column
            for column in self.header.columns
        ]
        warnings = without_outdated(self.header.warnings, columns)
        return self.with_header(Table(self.header.data, columns, warnings))

    def _with_content(self, column: Column) -> Column:
        groups = range(0, len(self.groups), 1 + len(self.groups) // _GROUPS_FOR_CONTENT)
        judged = with_content_of(column, (self.read([column.name], at).data[0] for at in groups))
        if judged.holds_words:
            return judged
        # Its type and its warning were decided on all rows.
        was_detected = any(each.get("column") == column.name for each in self.header.warnings)
        if column.type == "category" or was_detected:
            judged.content = "categories" if column.type == "category" else "identifiers"
        return judged

    def count_bytes(self, names: Sequence[str]) -> int:
        """About how much memory these columns take, judging by the first row group."""
        if not (names and self.groups):
            return 0
        return int(self.read(names, 0).data.nbytes * self.n_rows / self.groups[0].stop)

    def read(self, names: Sequence[str] | None = None, group: int | None = None) -> Table:
        head = self.header if names is None else self.header.select(names)
        wanted = head.data.column_names
        with self._opened() as file:
            if group is not None:
                return head.with_data(file.read_row_group(group, wanted, use_threads=False))
            # Reading all groups at once would grow each column by doubling, to twice its size.
            chunks = [file.read_row_group(at, wanted) for at in range(len(self.groups))]
            return head.with_data(pa.concat_tables(chunks)) if chunks else head

    def chunks(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.read(names, group).data for group in range(len(self.groups)))

    def rows(self, wanted: range) -> pa.Table:
        groups = [
            group
            for group, rows in enumerate(self.groups)
            if rows.start < wanted.stop and wanted.start < rows.stop
        ]
        skipped = self.groups[groups[0]].start if groups else 0
        with self._opened() as file:
            return file.read_row_groups(groups).slice(wanted.start - skipped, len(wanted))

    def _opened(self) -> Any:
        # From object storage, neighbouring columns are best fetched in one request.
        is_remote = getattr(self._filesystem, "type_name", "local") != "local"
        return pq.ParquetFile(
            self._source,
            metadata=self._footer,
            filesystem=self._filesystem,
            pre_buffer=is_remote,
            thrift_string_size_limit=_MAX_METADATA_BYTES,
        )
