"""Merging and expiry, on logs whose rows have chosen times."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from sqlalchemy import delete, func, select, update

from woodlot_service.monitors.log import open_log
from woodlot_service.monitors.segments import DAY, HOUR, MAX_ROWS, Rows, outcome_segments
from woodlot_service.monitors.upkeep import tidy_logs
from woodlot_service.storage.tables import MonitorRecord, SegmentRecord

MIDNIGHT = time.time_ns() // DAY * DAY


def store(database, keep_days, *runs_of_times, id="m"):
    """Add a monitor, with a segment of outcomes for each run. A row's key is its time."""
    with database.write() as session:
        session.add(MonitorRecord(id=id, model_id="live", keep_days=keep_days, warnings=[]))
        for times in map(np.array, runs_of_times):
            session.add(Rows(times, times, pa.table({"value": times % 7 / 1})).record(id))


def keys_in(log):
    return [key for segment in log.outcomes for key in log.keys(segment).tolist()]


def read(database):
    with open_log(database, "m") as log:
        return keys_in(log)


def stored_rows(database):
    with database.read() as session:
        return session.scalars(select(SegmentRecord.n_rows)).all()


def test_a_trickle_ends_as_one_segment_a_day_while_workers_race_beside_a_reader(database):
    times = MIDNIGHT - 10 * DAY + np.arange(5 * 24) * HOUR
    # Two processes write at once, so their segments overlap.
    store(database, 30, *([at + first, at + first + 2] for at in times for first in (0, 1)))
    expected = [at + offset for at in times.tolist() for offset in range(4)]
    with open_log(database, "m") as log, ThreadPoolExecutor(3) as workers:
        list(workers.map(tidy_logs, [database] * 3))
        assert sorted(keys_in(log)) == expected
    assert read(database) == expected
    assert stored_rows(database) == [4 * 24] * 5


def test_expired_rows_are_not_read_and_are_then_deleted(database):
    now = time.time_ns()
    kept = [now - DAY + HOUR, now - HOUR]
    store(database, 1, [now - 3 * DAY], [now - DAY - 2 * HOUR, kept[0]], kept[1:])
    assert read(database) == kept
    tidy_logs(database)
    assert read(database) == kept
    assert sum(stored_rows(database)) == 2


def test_a_period_includes_its_start_and_not_its_end(database):
    times = (MIDNIGHT - DAY + np.arange(10)).tolist()
    store(database, 30, times[:5], times[5:])
    with open_log(database, "m") as log:
        period = log.between(times[2], times[7])
        assert keys_in(period) == times[2:7]
        assert [(each.first_time, each.n_rows) for each in period.outcomes] == [
            (times[2], 3),
            (times[5], 2),
        ]
        assert log.values(period.outcomes[0]).tolist() == [at % 7 for at in times[2:5]]


def test_outcomes_with_other_labels_stay_apart_and_no_segment_outgrows_its_limit(database):
    store(database, 30)
    with database.write() as session:
        for n_rows, labels in ((1, ["a", "b"]), (1, ["b", "c"]), (MAX_ROWS + 1, ["a", "b"])):
            session.add_all(outcome_segments("m", np.ones(n_rows, int), np.ones(n_rows), labels))
    tidy_logs(database)
    assert sorted(stored_rows(database)) == [1, 1, 1, MAX_ROWS]


def test_a_deletion_that_was_cut_short_is_finished(database):
    store(database, 30, [MIDNIGHT])
    with database.write() as session:
        session.execute(delete(MonitorRecord))
    tidy_logs(database)
    with database.read() as session:
        assert session.scalar(select(func.count(SegmentRecord.serial))) == 0


def test_a_damaged_log_does_not_stop_the_upkeep_of_the_others(database, caplog):
    for id in ("a", "m", "z"):
        store(database, 30, [MIDNIGHT - DAY], [MIDNIGHT - DAY + 1], id=id)
    with database.write() as session:
        session.execute(update(SegmentRecord).filter_by(monitor_id="m").values(numbers=b"damaged"))
    tidy_logs(database)
    assert sorted(stored_rows(database)) == [1, 1, 2, 2]
    assert caplog.messages == ["Cannot tidy the log of monitor m"]
