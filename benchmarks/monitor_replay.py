"""Replays tables through a monitor: in time order, where they change, and shuffled."""

from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd

from benchmarks.server import TIMEOUT_SECONDS, post, serving
from benchmarks.tables import Source

IN_TIME_ORDER = [
    Source("electricity", "class"),
    Source("bike_rentals", "cnt"),
    Source("nebraska_rain", "target"),
]
_TRAINING_FRACTION = 0.4
_BATCHES = 20
_ROWS_IN_NEW_UNIT = 200
_UNIT_FACTOR = 2.2
_WAIT = {"wait": TIMEOUT_SECONDS}


def replays(folder: Path, threads: int, repeats: int) -> str:
    """Alerts and promotions when a table's later rows are served"""
    lines = [
        "| Table | Order | Reports with an alert | With a drop | Drifted at the end "
        "| Old model | Retrained | Promoted | Changed unit | Named |",
        "|---" * 10 + "|",
    ]
    with serving(threads) as (api, _):
        for source in IN_TIME_ORDER:
            frame = source.frame(folder)
            for is_shuffled in (False, True):
                cells = _replay(api, source, frame, is_shuffled)
                order = "Shuffled" if is_shuffled else "By time"
                lines.append(f"| {' | '.join([source.name, order, *cells])} |")
    return "\n".join(lines)


def _replay(api: httpx.Client, source: Source, frame: pd.DataFrame, is_shuffled: bool) -> list[str]:
    alias, target = f"{source.name}-{'shuffled' if is_shuffled else 'by-time'}", source.target
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    n_known = round(_TRAINING_FRACTION * len(frame))
    known, later = frame[:n_known], frame[n_known:].assign(key=lambda rows: rows.index)
    dataset = post(api, "/datasets", content=_as_csv(known))
    model = post(api, "/train", params=_WAIT, json={"dataset_id": dataset["id"], "target": target})
    api.put(f"/aliases/{alias}", json={"model_id": model["id"]}).raise_for_status()
    monitor = "/monitors/" + post(api, "/monitors", json={"model_id": alias, "key": "key"})["id"]

    reports = []
    for batch in np.array_split(np.arange(len(later)), _BATCHES):
        rows = later.iloc[batch]
        _predict(api, alias, rows.drop(columns=target))
        post(api, f"{monitor}/outcomes", content=_as_csv(rows[["key", target]]))
        reports.append(api.get(monitor).raise_for_status().json())
    assert reports[-1]["labelled"] == len(later)
    codes = [{alert["code"] for alert in report["alerts"]} for report in reports]
    changed = _change_a_unit(api, alias, monitor, later, reports[-1]) if is_shuffled else ["", ""]

    job = post(api, f"{monitor}/retrain", params=_WAIT, json={"promote": "if_better"})
    metric, promoted = job["promotion"]["metric"], job["promotion"]["promoted"]
    assert promoted == (api.get(f"/aliases/{alias}").json()["model_id"] == job["id"])
    return [
        f"{sum(map(bool, codes))} of {len(codes)}",
        str(sum("performance_drop" in each for each in codes)),
        _drifted_columns(reports[-1]),
        *(f"`{metric}` {job['comparison'][metric][each]:.4g}" for each in ("against", "value")),
        "Yes" if promoted else "No",
        *changed,
    ]


def _change_a_unit(
    api: httpx.Client, alias: str, monitor: str, rows: pd.DataFrame, report: dict[str, Any]
) -> list[str]:
    """Send the most important column that has fractions in another unit, under new keys."""
    name = next(each["column"] for each in report["drift"] if rows[each["column"]].dtype == float)
    rows = rows[:_ROWS_IN_NEW_UNIT]
    _predict(api, alias, rows.assign(**{name: _UNIT_FACTOR * rows[name]}, key=-1 - rows["key"]))
    return [f"`{name}`", _drifted_columns(api.get(monitor).raise_for_status().json())]


def _drifted_columns(report: dict[str, Any]) -> str:
    columns = [f"`{alert['column']}`" for alert in report["alerts"] if "column" in alert]
    return ", ".join(columns) or "None"


def _predict(api: httpx.Client, alias: str, rows: pd.DataFrame) -> None:
    post(api, "/predict", params={"model_id": alias}, content=_as_csv(rows))


def _as_csv(rows: pd.DataFrame) -> bytes:
    return rows.to_csv(index=False).encode()
