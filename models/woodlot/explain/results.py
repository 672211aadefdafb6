"""The explanations of many rows as arrays, and the forms in which users get them.

A row's reasons are the columns that raise its explained score, largest first. A reason's value is
the cell as it was sent, because `$1,200` and an unseen category cannot be told from their features.
Only a long text is shortened.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Floats, Integers
from woodlot.explain.contributions import Explanation, Method, Scale, Word
from woodlot.schema import Label
from woodlot.schema.cells import DistinctCells, cell_text, is_text, python_cells
from woodlot.schema.tables import match_names

Cells: TypeAlias = pa.Table | Sequence[Mapping[str, Any]]
"""The explained rows as they were sent: a table, or `{column: value}` rows."""

_MAX_VALUE_LENGTH = 200
_ROUNDING = 1e-12
"""A contribution below this fraction of its row's largest is a rounding error, and no reason."""


class Reason(TypedDict):
    column: str
    value: Any
    contribution: float


@dataclass(frozen=True, eq=False)
class ExplainedRows:
    """For each row, its baseline and its contributions add up to its output."""

    names: list[str]
    method: Method
    scale: Scale
    labels: list[Label | None]
    baselines: Floats
    contributions: Floats
    """Rows by input columns."""
    outputs: Floats
    words: dict[str, list[list[Word]]] = field(default_factory=dict)
    """For each text column and each row, the words that mattered most, if they were asked for."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return replace(
            parts[0],
            labels=[label for part in parts for label in part.labels],
            baselines=np.concatenate([part.baselines for part in parts]),
            contributions=np.concatenate([part.contributions for part in parts]),
            outputs=np.concatenate([part.outputs for part in parts]),
            words={
                name: [row for part in parts for row in part.words[name]] for name in parts[0].words
            },
        )

    def explanations(self) -> list[Explanation]:
        orders = np.argsort(-np.abs(self.contributions), kind="stable")
        names = np.array(self.names, object)[orders].tolist()
        amounts = np.take_along_axis(self.contributions, orders, axis=1).tolist()
        ranked = (dict(zip(*pair, strict=True)) for pair in zip(names, amounts, strict=True))
        rows = zip(self.labels, self.baselines.tolist(), ranked, self.outputs.tolist(), strict=True)
        return [
            Explanation(
                label, self.method, self.scale, baseline, by_column, output, self._words_of(row)
            )
            for row, (label, baseline, by_column, output) in enumerate(rows)
        ]

    def reasons(self, count: int, cells: Cells) -> list[list[Reason]]:
        """Up to `count` reasons for each row."""
        columns, amounts = self._largest(count)
        values = np.full(columns.shape, None, object)
        for places, found in self._cells_of(columns, cells):
            listed = found if isinstance(found, list) else python_cells(found)
            values.flat[places] = np.fromiter(map(_shortened, listed), object)
        return [
            [
                Reason(column=self.names[column], value=value, contribution=amount)
                for column, value, amount in zip(*row, strict=True)
                if column >= 0
            ]
            for row in zip(columns.tolist(), values.tolist(), amounts.tolist(), strict=True)
        ]

    def flat_columns(self, cells: Cells, *, reasons: int | None, explain: bool) -> dict[str, Any]:
        """The columns of a result table, as Arrow arrays and, for the class, a list of labels."""
        columns: dict[str, Any] = self._reason_columns(reasons, cells) if reasons else {}
        columns["explanation_class"] = self.labels
        columns["explanation_scale"] = pa.repeat(self.scale, len(self.labels))
        if explain:
            columns["explanation_baseline"] = pa.array(self.baselines)
            columns["explanation_output"] = pa.array(self.outputs)
            by_prefix = {"contribution": self.contributions}
            if self.scale == "log_value":
                by_prefix["factor"] = np.exp(self.contributions)
            for prefix, amounts in by_prefix.items():
                names = (f"{prefix}_{name}" for name in self.names)
                columns |= zip(names, map(pa.array, amounts.T), strict=True)
            for name, rows in self.words.items():
                columns[f"words_{name}"] = pa.array(map(_format_words, rows), pa.string())
        elif self.labels[0] is None:
            del columns["explanation_class"]
        return columns

    def _words_of(self, row: int) -> dict[str, list[Word]] | None:
        return {name: rows[row] for name, rows in self.words.items()} or None

    def _reason_columns(self, count: int, cells: Cells) -> dict[str, pa.Array]:
        columns, amounts = self._largest(count)
        # The cells of all columns become one array of text, which starts with a null.
        texts, positions, n_texts = [pa.nulls(1, pa.string())], np.zeros_like(columns), 1
        for places, found in self._cells_of(columns, cells):
            positions.flat[places] = n_texts + np.arange(len(places))
            texts.append(_shortened_texts(_as_text(found)))
            n_texts += len(places)
        names, values, flat = pa.array(self.names), pa.concat_arrays(texts), {}
        for rank, is_absent in enumerate(columns.T < 0):
            prefix = f"reason_{rank + 1}"
            flat[f"{prefix}_column"] = names.take(pa.array(columns[:, rank], mask=is_absent))
            flat[f"{prefix}_value"] = values.take(positions[:, rank])
            flat[f"{prefix}_contribution"] = pa.array(amounts[:, rank], mask=is_absent)
            if self.scale == "log_value":
                flat[f"{prefix}_factor"] = pa.array(np.exp(amounts[:, rank]), mask=is_absent)
        return flat

    def _largest(self, count: int) -> tuple[Integers, Floats]:
        """Each row's reasons as column positions, padded with -1, and their contributions."""
        columns = np.argsort(-self.contributions, kind="stable")[:, :count]
        amounts = np.take_along_axis(self.contributions, columns, axis=1)
        noise = _ROUNDING * np.abs(self.contributions).max(axis=1, keepdims=True)
        return np.where(amounts > noise, columns, -1), amounts

    def _cells_of(
        self, columns: Integers, cells: Cells
    ) -> Iterator[tuple[Integers, pa.ChunkedArray | list[Any]]]:
        """For each input column, its flat positions in `columns` and its cells in those rows."""
        order = np.argsort(columns, axis=None)
        starts = np.searchsorted(columns.flat[order], np.arange(len(self.names)))
        table = cells if isinstance(cells, pa.Table) else None
        headers = cells if table is None else [table.column_names]
        spelled = [match_names(self.names, header) for header in headers]
        for name, places in zip(self.names, np.split(order, starts)[1:], strict=True):
            rows = places // columns.shape[1]
            if len(rows) and table is not None:
                yield places, table[spelled[0][name]].take(rows)
            elif len(rows):
                yield places, [cells[row][spelled[row][name]] for row in rows.tolist()]


def column_cells(cells: Cells, name: str) -> list[Any]:
    """An input column's cells, however the rows spell its name."""
    if isinstance(cells, pa.Table):
        return python_cells(cells[match_names([name], cells.column_names)[name]])
    return [row[match_names([name], row)[name]] for row in cells]


def _format_words(words: Sequence[Word]) -> str | None:
    """Words for one cell of a table, such as "broken (+1.25), fine (-0.31)"."""
    return ", ".join(f"{each['word']} ({each['contribution']:+.3g})" for each in words) or None


def _shortened(cell: Any) -> Any:
    is_long = isinstance(cell, str) and len(cell) > _MAX_VALUE_LENGTH
    return f"{cell[: _MAX_VALUE_LENGTH - 1]}…" if is_long else cell


def _shortened_texts(texts: pa.Array) -> pa.Array:
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= _MAX_VALUE_LENGTH:
        return texts
    return pa.array(map(_shortened, texts.to_pylist()), pa.string())


def _as_text(cells: pa.ChunkedArray | list[Any]) -> pa.Array:
    """Cells as a CSV file would hold them. Text is left as it is."""
    if isinstance(cells, list):
        texts = [c if c is None or isinstance(c, str) else cell_text(c) for c in cells]
        return pa.array(texts, pa.string())
    if not is_text(cells):
        distinct = DistinctCells.of(cells)
        cells = distinct.texts.take(distinct.index_of_row)
    return cells.cast(pa.string()).combine_chunks()
