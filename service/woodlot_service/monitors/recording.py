"""Turns scored rows into the segments of their monitors' logs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from sqlalchemy.exc import SQLAlchemyError

from woodlot.base.arrays import Array, Integers
from woodlot.model.trained import ScoredRows, TrainedModel
from woodlot.monitoring.inputs import SentRows, encode_typed, named_columns, read_sent
from woodlot.monitoring.keys import hash_keys
from woodlot.monitoring.reference import Reference
from woodlot.runtime.threads import spans
from woodlot.schema import RawTable
from woodlot_service.models.cache import ServedModel
from woodlot_service.monitors.log import Outputs
from woodlot_service.monitors.segments import (
    HOUR,
    KEY_COLUMN,
    MAX_BYTES,
    MAX_ROWS,
    Rows,
    numbers_table,
)
from woodlot_service.monitors.watches import Watch
from woodlot_service.reports.reference import settled_reference
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import SegmentRecord

_BYTES_PER_CHUNK = 800
_BYTES_PER_ROW = 200


class ScoredChunk(NamedTuple):
    """References to some rows of a request and to their predictions, with nothing copied."""

    time: int
    watches: tuple[Watch, ...]
    served: ServedModel
    sent: SentRows
    scored: ScoredRows


def memory_of(chunk: ScoredChunk) -> int:
    """About how many bytes a chunk keeps alive, apart from the values of JSON rows."""
    n_rows, n_classes = len(chunk.scored.predictions), len(chunk.served.model.target.classes)
    n_bytes = _BYTES_PER_CHUNK + n_rows * (_BYTES_PER_ROW + 8 * n_classes)
    return n_bytes + (chunk.sent.cells.nbytes if isinstance(chunk.sent, RawTable) else 0)


def rows_by_monitor(chunks: Sequence[ScoredChunk]) -> Counter[str]:
    rows = Counter[str]()
    for chunk in chunks:
        for watch in chunk.watches:
            rows[watch.monitor_id] += len(chunk.scored.predictions)
    return rows


def convertible_together(chunks: Sequence[ScoredChunk]) -> Iterator[list[ScoredChunk]]:
    """Group the chunks for `to_segments`. JSON rows share its fixed cost, and files do not."""
    groups: dict[tuple[Any, ...], list[ScoredChunk]] = {}
    for chunk in chunks:
        if isinstance(chunk.sent, list):
            groups.setdefault((chunk.watches, chunk.served.id), []).append(chunk)
        else:
            yield [chunk]
    for group in groups.values():
        group.sort(key=lambda chunk: chunk.time)
        yield from (list(run) for _, run in groupby(group, lambda chunk: chunk.time // HOUR))


def to_segments(database: Database, chunks: Sequence[ScoredChunk]) -> list[SegmentRecord]:
    """The records of every monitor of the chunks, which must be one group or a single chunk."""
    _, watches, served, sent, _ = chunks[0]
    (model_id, model), reference = served, _find_reference(database, served)
    if len(chunks) > 1:
        sent = list(chain.from_iterable(cast(list[Any], chunk.sent) for chunk in chunks))
    taken = {model.target.name, *(column.name for column in model.schema.inputs)}
    others = [name for name in named_columns(model.request) if name not in taken]
    key_names = [watch.key for watch in watches if watch.key]
    cells, texts = read_sent(model.schema, sent, list(dict.fromkeys(others + key_names)))
    for name in others:
        cells = cells.append_column(name, texts[name])
    times, outputs = _times(chunks), _outputs(model, [chunk.scored for chunk in chunks], cells)
    numbers, records = numbers_table(outputs._asdict()), []
    no_keys = pa.chunked_array([pa.nulls(len(times), pa.string())])
    n_bytes = sum(each.nbytes for each in (cells, numbers, *texts.values()))
    for rows in spans(len(times), min(MAX_ROWS, math.ceil(len(times) * MAX_BYTES / n_bytes))):
        counts = None
        if reference is not None:
            features = encode_typed(model.schema, cells[rows])
            counts = reference.count(features, outputs.take(rows).scores_or_rates()).values.ravel()
        for monitor_id, key in watches:
            keys = (texts[key] if key else no_keys)[rows]
            keyed = cells[rows].add_column(0, KEY_COLUMN, keys)
            segment = Rows(times[rows], hash_keys(keys), numbers[rows], keyed, counts, model_id)
            records.append(segment.record(monitor_id))
    return records


def _find_reference(database: Database, served: ServedModel) -> Reference | None:
    """Without one the rows are logged all the same, and a report counts their cells."""
    with suppress(SQLAlchemyError):
        return served.model.reference or settled_reference(database, served.id)
    return None


def _times(chunks: Sequence[ScoredChunk]) -> Integers:
    """Each row's time: that of its chunk, or else a nanosecond after the row before."""
    sizes = [len(chunk.scored.predictions) for chunk in chunks]
    times, positions = np.repeat([chunk.time for chunk in chunks], sizes), np.arange(sum(sizes))
    return np.maximum.accumulate(times - positions) + positions


def _outputs(model: TrainedModel, parts: Sequence[ScoredRows], cells: pa.Table) -> Outputs:
    predictions = [label for part in parts for label in part.predictions]
    target, exposure = model.target, model.schema.exposure
    if target.task == "regression":
        exposures = None if exposure is None else cells[exposure.name].to_numpy()
        return Outputs(np.array(predictions, np.float64), exposure=exposures)
    indices = {label: index for index, label in enumerate(target.classes)}
    predicted = np.array(
        [indices[label] for label in predictions], np.min_scalar_type(-len(indices))
    )
    scores: Array = np.concatenate([part.probabilities for part in parts])
    positive = target.positive_index
    return Outputs(predicted, scores if positive is None else scores[:, positive])
