"""Times a monitor's report on a year's log of ten million rows, all with outcomes."""

import statistics
import time
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from sqlalchemy import delete, select

from benchmarks.server import TIMEOUT_SECONDS, as_csv, post, serving
from woodlot_service.monitors.segments import DAY, Rows
from woodlot_service.settings import Settings
from woodlot_service.storage.database import Database
from woodlot_service.storage.tables import SegmentRecord

_DAYS = 365
_ROWS_PER_DAY = 27_400
_COLUMNS = 15


def on_a_year(threads: int, repeats: int) -> str:
    """A monitor's report on ten million logged rows and their outcomes"""
    lines = ["| Report | Rows | First time | Median after | Target |", "|---" * 5 + "|"]
    with serving(threads) as (api, process):
        dataset = post(api, "/datasets", content=as_csv(_table(5000)))
        request = {"dataset_id": dataset["id"], "target": "y"}
        model_id = post(api, f"/train?wait={TIMEOUT_SECONDS}", json=request)["id"]
        created = post(api, "/monitors", json={"model_id": model_id, "key": "key"})
        monitor, day = f"/monitors/{created['id']}", _table(_ROWS_PER_DAY)
        body = as_csv(day | {"key": np.arange(_ROWS_PER_DAY)})
        post(api, "/predict", params={"model_id": model_id}, content=body)
        post(api, f"{monitor}/outcomes", content=body)
        _repeat_for_a_year(Path(process.environ()["WOODLOT_DATA_DIR"]), created["id"])
        last_month = {"from": str(date.today() - timedelta(30))}
        for title, query in {"The whole log": {}, "The last 30 days": last_month}.items():
            replies = [api.get(monitor, params=query) for _ in range(1 + repeats)]
            report = replies[-1].raise_for_status().json()
            assert report["labelled"] == report["predictions"]
            first, *later = (reply.elapsed.total_seconds() for reply in replies)
            times = f"{first:.2f} s | {statistics.median(later):.2f} s"
            lines.append(f"| {title} | {report['labelled']:,} | {times} | Under 2 s |")
    return "\n".join(lines)


def _table(n_rows: int) -> dict[str, Any]:
    random = np.random.default_rng(n_rows)
    values = random.normal(size=(_COLUMNS, n_rows)).round(3)
    labels = random.random(n_rows) < expit(values[:5].sum(axis=0) - 1)
    return {f"x{index}": column for index, column in enumerate(values)} | {"y": labels}


def _repeat_for_a_year(data_dir: Path, monitor_id: str) -> None:
    """Copy the logged rows and outcomes into every past day, under new keys.

    The API cannot log in the past. A worker leaves the same: one segment of each kind for a day.
    """
    random, today = np.random.default_rng(0), time.time_ns() // DAY
    with closing(Database(Settings(data_dir=data_dir))) as database:
        with database.write() as session:
            records = session.scalars(select(SegmentRecord)).all()
            scored = Rows.merge([Rows.of(each) for each in records if each.model_id])
            outcomes = Rows.merge([Rows.of(each) for each in records if not each.model_id])
            session.execute(delete(SegmentRecord))
        stored = scored.record(monitor_id)
        for day in range(today - _DAYS, today):
            times = day * DAY + np.sort(random.integers(DAY, size=_ROWS_PER_DAY))
            keys = random.integers(1, 2**63, _ROWS_PER_DAY)
            # Outcomes come in one upload at the end of the day, in an order of their own.
            sent = replace(outcomes, keys=keys).take(random.permutation(_ROWS_PER_DAY))
            received = (day + 1) * DAY + np.arange(_ROWS_PER_DAY)
            record = replace(scored, times=times, keys=keys, cells=None).record(monitor_id)
            record.cells, record.n_bytes = stored.cells, stored.n_bytes  # Compressed only once.
            with database.write() as session:
                session.add_all([record, replace(sent, times=received).record(monitor_id)])
