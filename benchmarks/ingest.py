"""Times `POST /datasets` against pyarrow's plain read, and watches the API meanwhile."""

import gzip
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from benchmarks.server import serving

_MEGABYTE = 2**20
_SIZES_MB = (400, 2000)
_BATCH_ROWS = 20_000
_POLL_SECONDS = 0.05


class Run(NamedTuple):
    plain_seconds: float
    transfer_seconds: float
    ingest_seconds: float
    """From the upload's last byte to the reply."""
    api_bytes: float
    child_bytes: float
    """The largest memory increase of any child process."""
    slowest_health_seconds: float


def csv_files(threads: int, repeats: int) -> str:
    """Ingesting a CSV file: typed, profiled and stored, against pyarrow's plain read"""
    lines = [
        "| Table | Size | pyarrow | Ingest | Transfer | API adds | Its child adds "
        "| Slowest `/health` |",
        "|---|---|---|---|---|---|---|---|",
    ]
    pa.set_cpu_count(threads)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        tables = {"21 numbers": _numeric, "12 mixed": _mixed, "12 mixed, not ISO": _day_first}
        for title, make in tables.items():
            for megabytes in _SIZES_MB:
                _write(path, make, megabytes)
                runs = [_measure(path, threads) for _ in range(1 if megabytes > 1000 else repeats)]
                run = Run(*map(statistics.median, zip(*runs, strict=True)))
                lines.append(
                    f"| {title} | {megabytes} MB | {run.plain_seconds:.2f} s "
                    f"| {run.ingest_seconds:.2f} s ({run.ingest_seconds / run.plain_seconds:.1f}x) "
                    f"| {run.transfer_seconds:.2f} s | {run.api_bytes / _MEGABYTE:.0f} MB "
                    f"| {run.child_bytes / _MEGABYTE:.0f} MB "
                    f"| {run.slowest_health_seconds * 1000:.0f} ms |"
                )
    return "\n".join(lines)


def _measure(path: Path, threads: int) -> Run:
    """Time pyarrow's read and one upload, each without memory left over from an earlier run."""
    start = time.perf_counter()
    n_rows = csv.read_csv(path).num_rows
    plain_seconds = time.perf_counter() - start
    pa.default_memory_pool().release_unused()
    upload_times = []

    def content() -> Iterator[bytes]:
        with path.open("rb") as file:
            upload_times.append(time.perf_counter())
            while block := file.read(_MEGABYTE):
                yield block
        upload_times.append(time.perf_counter())

    with serving(threads, "--workers", "0") as (api, process), ThreadPoolExecutor(1) as pool:
        while api.get("/ready").is_error:
            time.sleep(_POLL_SECONDS)
        api.post("/datasets", content=gzip.compress(b"a,b\n1,x\n")).raise_for_status()
        processes, health_seconds = [process, *process.children()], []
        memory = [[each.memory_info().rss for each in processes]]
        upload = pool.submit(api.post, "/datasets", content=content())
        while not upload.done():
            health_seconds.append(api.get("/health").raise_for_status().elapsed.total_seconds())
            with suppress(psutil.NoSuchProcess):
                memory.append([each.memory_info().rss for each in processes])
            time.sleep(_POLL_SECONDS)
    reply = upload.result().raise_for_status()
    assert reply.json()["rows"] == n_rows
    transfer = upload_times[1] - upload_times[0]
    ingest = reply.elapsed.total_seconds() - transfer
    api_bytes, *others = np.max(memory, axis=0) - memory[0]
    return Run(plain_seconds, transfer, ingest, api_bytes, max(others), max(health_seconds))


def _write(path: Path, make: Callable[[int], pa.Table], megabytes: int) -> None:
    with path.open("wb") as file:
        first_row = 0
        while file.tell() < megabytes * _MEGABYTE:
            options = csv.WriteOptions(include_header=first_row == 0, quoting_style="none")
            csv.write_csv(make(first_row), file, options)
            first_row += _BATCH_ROWS


def _numeric(first_row: int) -> pa.Table:
    random = np.random.default_rng(first_row)
    columns = {f"x{index}": random.normal(size=_BATCH_ROWS).round(6) for index in range(20)}
    return pa.table(columns | {"y": random.integers(2, size=_BATCH_ROWS)})


def _day_first(first_row: int) -> pa.Table:
    """pyarrow leaves such dates as text, so its plain read does less than Woodlot does."""
    table = _mixed(first_row)
    for name, date_format in (("day", "%d/%m/%Y"), ("seen", "%d/%m/%Y %H:%M:%S")):
        formatted = pc.strftime(table[name], date_format)
        table = table.set_column(table.column_names.index(name), name, formatted)
    return table


def _mixed(first_row: int) -> pa.Table:
    """A unique identifier, categories, dates, booleans, and numbers with missing values."""
    random, size = np.random.default_rng(first_row), _BATCH_ROWS

    def categories(count: int) -> pa.Array:
        return pa.array([f"word{n}" for n in range(count)]).take(random.integers(count, size=size))

    return pa.table(
        {
            "id": [f"C-{row:08}" for row in range(first_row, first_row + size)],
            "age": random.integers(18, 90, size),
            "amount": random.gamma(2, 500, size).round(2),
            "rate": pa.array(random.random(size).round(5), mask=random.random(size) < 0.05),
            "score": random.normal(size=size).round(6),
            "city": categories(2000),
            "plan": categories(4),
            "channel": categories(12),
            "day": random.integers(18_000, 20_000, size).astype("datetime64[D]"),
            "seen": random.integers(16 * 10**8, 17 * 10**8, size).astype("datetime64[s]"),
            "active": random.random(size) < 0.5,
            "y": random.integers(2, size=size),
        }
    )
