"""Logs the rows of a batch prediction, from its table and its stored result."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from sqlalchemy.exc import DBAPIError

from woodlot.batch.predict import SourceFile
from woodlot.io import StoredTable
from woodlot.io.chunks import Rechunker
from woodlot.model.trained import ScoredRows
from woodlot.schema import RawTable, Table
from woodlot.schema.labels import probability_column
from woodlot_service.backend import Backend
from woodlot_service.models.cache import ServedModel
from woodlot_service.monitors.recording import ScoredChunk, to_segments
from woodlot_service.monitors.watches import Watch
from woodlot_service.monitors.writer import count_lost
from woodlot_service.storage.disk import is_disk_full
from woodlot_service.storage.tables import JobRecord
from woodlot_service.storage.vacuum import require_room

log = logging.getLogger(__name__)


def log_batch(
    backend: Backend,
    job: JobRecord,
    watches: tuple[Watch, ...],
    served: ServedModel,
    scored: tuple[StoredTable, SourceFile | None],
    result: StoredTable,
) -> None:
    """Write segments that become visible if this attempt succeeds, so a retry logs nothing twice.

    A log that does not fit on the disk does not fail the job. Its remaining rows are lost.
    """
    database, n_left = backend.database, result.n_rows
    classes = served.model.target.classes
    results = Rechunker(result.chunks(["prediction", *map(probability_column, classes)]))
    try:
        for sent in _as_sent(*scored):
            n_rows = len(sent.cells if isinstance(sent, RawTable) else sent.data)
            outputs = _as_scored(results.take(n_rows))
            chunk = ScoredChunk(time.time_ns(), watches, served, sent, outputs)
            records = to_segments(database, [chunk])
            require_room(database, 2 * sum(record.n_bytes for record in records))
            with database.write() as session:
                for record in records:
                    record.job_id, record.attempt = job.id, job.attempt
                session.add_all(records)
            n_left -= n_rows
    except (OSError, DBAPIError) as error:
        if not is_disk_full(error):
            raise
        log.warning("Job %s: the disk has no room to log %d predictions", job.id, n_left)
        count_lost(database, Counter({watch.monitor_id: n_left for watch in watches}))


def _as_sent(table: StoredTable, source: SourceFile | None) -> Iterator[RawTable | Table]:
    """The uploaded file is read again, because type inference would turn a key 1.10 into 1.1."""
    if source is not None:
        return source.read()
    return (table.read(None, group) for group in range(len(table.groups)))


def _as_scored(result: pa.Table) -> ScoredRows:
    predictions, *by_class = result.columns
    probabilities = np.column_stack([each.to_numpy() for each in by_class]) if by_class else None
    return ScoredRows(predictions.to_pylist(), probabilities)
