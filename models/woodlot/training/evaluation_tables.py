"""Reads a labelled table by the rules of a model, to evaluate that model on it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.data import FeatureMatrix
from woodlot.base.warnings import WarningItem, warn
from woodlot.schema import RawTable, Schema, Table, Target
from woodlot.schema.tables import match_names
from woodlot.training.duplicates import hash_rows
from woodlot.training.rows import COLUMN_INPUTS, Exposures, LabelledRows, input_columns, read_groups


class _Encoded(NamedTuple):
    """All rows of an evaluation table, as a model reads them."""

    features: FeatureMatrix
    targets: Floats
    hashes: Integers
    exposures: Floats | None
    """Not yet checked, because a row that is left out needs none."""
    warnings: list[WarningItem]

    @classmethod
    def of(cls, source: RawTable | Table, schema: Schema, target: Target) -> Self:
        features, warnings = schema.features_only.encode(source)
        reader = schema.exposure_reader
        exposures, exposure_warnings = reader.read_unchecked(source) if reader else (None, [])
        warnings += exposure_warnings
        hashes = hash_rows(schema.unfitted.transform(features))
        return cls(features, target.encode(source), hashes, exposures, warnings)


@dataclass(frozen=True)
class LoadedEvaluationTable:
    """A labelled table in memory, which a model parses by the rules of its own training table."""

    table: Table
    source: RawTable | Table
    """The cells as uploaded, before the table's own type inference changed them."""

    @property
    def header(self) -> Table:
        return self.table

    def select(self, names: list[str]) -> Table:
        return self.table.select(names)

    def encode(self, schema: Schema, target: Target) -> _Encoded:
        return _Encoded.of(self.source, schema, target)


@dataclass(frozen=True)
class ScannedEvaluationTable:
    """The same table for a check: it is parsed a chunk at a time, and no features are kept."""

    header: Table
    select: Callable[[list[str]], Table]
    read_source: Callable[[], Iterable[RawTable | Table]]

    def encode(self, schema: Schema, target: Target) -> _Encoded:
        chunks = [_Encoded.of(chunk, schema, target)[1:] for chunk in self.read_source()]
        targets, hashes, exposures, warnings = zip(*chunks, strict=True)
        return _Encoded(
            FeatureMatrix.without_columns(sum(map(len, targets))),
            np.concatenate(targets),
            np.concatenate(hashes),
            None if schema.exposure is None else np.concatenate(exposures),
            # Warnings count rows, so those of a table of several chunks are left to the job.
            warnings[0] if len(chunks) == 1 else [],
        )


EvaluationTable: TypeAlias = LoadedEvaluationTable | ScannedEvaluationTable


def read_evaluation_rows(
    table: EvaluationTable,
    schema: Schema,
    target: Target,
    *,
    columns: Mapping[str, str],
    group_column: str | None,
    slices: list[str],
) -> tuple[LabelledRows, Integers, list[WarningItem]]:
    """The labelled rows of a table, the hashes of their features, and warnings.

    `columns` and `group_column` are training's. Each is used if this table has it. An exposure
    is always required.
    """
    features, targets, hashes, exposures, warnings = table.encode(schema, target)

    def find(name: str, if_absent: str) -> str | None:
        spelling = match_names([name], table.header.data.column_names).get(name)
        if spelling is None:
            message = f"training used the column {name!r}, which this table lacks, so {if_absent}"
            warnings.append(warn("column_absent", message, name))
        return spelling

    spellings = {key: find(name, COLUMN_INPUTS[key].if_absent) for key, name in columns.items()}
    columns = input_columns(spellings)
    exposed = None
    if schema.exposure is not None and exposures is not None:
        exposed = Exposures(schema.exposure.name, exposures)
    rows = LabelledRows.of(table.select(list(columns.values())), target, targets, columns, exposed)
    rows = rows.with_features(schema, features.take(rows.positions))
    rows = rows.with_slices(table.select, slices)
    if group_column and (name := find(group_column, "the intervals assume independent rows")):
        rows = rows.with_data(groups=read_groups(table.select([name]), name, rows.positions))
    return rows, hashes[rows.positions], [*warnings, *rows.warnings]
