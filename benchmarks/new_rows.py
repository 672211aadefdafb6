"""Whether the metrics reported with default settings hold on rows that the service never saw."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.server import post, serving
from benchmarks.tables import BANK, MAMMOGRAPHY, OIL_SPILL, TELCO, Source


class DependentRows(NamedTuple):
    """A table whose rows are not independent, and its time or group column."""

    source: Source
    method: str
    column: str


DEPENDENT_ROWS = [
    DependentRows(Source("electricity", "class"), "time", "step"),
    DependentRows(Source("nebraska_rain", "target"), "time", "step"),
    DependentRows(Source("bike_rentals", "cnt"), "time", "date"),
    DependentRows(Source("mine_injuries", "NUM_INJURIES"), "time", "YEAR"),
    DependentRows(Source("property_fund", "Freq", ignored=("y",)), "time", "Year"),
    DependentRows(Source("property_fund", "Freq", ignored=("y",)), "group", "PolicyNum"),
    DependentRows(Source("ggplot2/txhousing", "median"), "time", "date"),
    DependentRows(Source("modeldata/Chicago", "ridership"), "time", "date"),
    DependentRows(Source("modeldata/hotel_rates", "avg_price_per_room"), "time", "arrival_date"),
    DependentRows(Source("ISLR/Auto", "mpg"), "time", "year"),
    DependentRows(Source("gapminder/gapminder", "lifeExp"), "group", "country"),
    DependentRows(Source("AER/PSID7682", "wage"), "group", "id"),
    DependentRows(Source("AER/Guns", "violent"), "group", "state"),
    DependentRows(Source("plm/EmplUK", "emp"), "group", "firm"),
    DependentRows(Source("plm/Males", "wage"), "group", "nr"),
    DependentRows(Source("plm/Cigar", "sales"), "group", "state"),
    DependentRows(Source("datasets/ChickWeight", "weight"), "group", "Chick"),
    DependentRows(Source("geepack/ohio", "resp"), "group", "id"),
]
IMBALANCED = [
    BANK,
    MAMMOGRAPHY,
    TELCO,
    OIL_SPILL,
    Source("satimage_binary", "damp_grey_soil"),
    Source("modeldata/lending_club", "Class"),
    Source("modeldata/stackoverflow", "Remote"),
    Source("modeldata/attrition", "Attrition"),
    Source("ISLR/Caravan", "Purchase"),
    Source("ISLR/Default", "default"),
    Source("AER/HMDA", "deny"),
]
_TEST_SIZE = 0.25


def errors(folder: Path, threads: int, repeats: int) -> str:
    """The error on new rows as a multiple of the reported one"""
    lines = [
        "| Table | New rows | `auto` chose | `auto` | By hand | Random folds |",
        "|---" * 6 + "|",
    ]
    with serving(threads) as (api, _):
        for table in DEPENDENT_ROWS:
            lines.append(_row_of_errors(api, table, folder))
    return "\n".join(lines)


def _row_of_errors(api: httpx.Client, table: DependentRows, folder: Path) -> str:
    source, method, column = table
    known, new = _split(source.frame(folder), method, column)
    validations = [{"method": "auto"}, {"method": method, "column": column}, {"method": "kfold"}]
    reports = [_train(api, known, source.target, validation=each) for each in validations]
    ratios = [_error(api, each, new, source.target) / _reported_error(each) for each in reports]
    chosen = reports[0]["validation"]
    cells = [
        source.name,
        f"{'Later' if method == 'time' else 'Other'} `{column}`",
        chosen["method"] + (f" by `{chosen['column']}`" if chosen.get("column") else ""),
        *(f"{ratio:.2f}" for ratio in ratios),
    ]
    return f"| {' | '.join(cells)} |"


def _split(frame: pd.DataFrame, method: str, column: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    values = np.sort(frame[column].unique())
    if method == "group":
        values = np.random.default_rng(0).permutation(values)
    is_new = frame[column].isin(values[-max(1, round(_TEST_SIZE * len(values))) :])
    return frame[~is_new], frame[is_new]


def _reported_error(report: dict[str, Any]) -> float:
    metrics = report["metrics"]
    return 1 - metrics["roc_auc"] if report["task"] == "binary" else metrics["rmse"]


def _error(api: httpx.Client, report: dict[str, Any], new: pd.DataFrame, target: str) -> float:
    reply = _predict(api, report, new)
    if report["task"] == "binary":
        return 1 - roc_auc_score(new[target] == report["positive_class"], reply["scores"])
    return root_mean_squared_error(new[target], reply["predictions"])


def default_threshold(folder: Path, threads: int, repeats: int) -> str:
    """F1 on test rows at the default threshold"""
    lines = [
        "| Table | Positive rows | Reported | On test rows | At 0.5 | Best | Of the best |",
        "|---" * 7 + "|",
    ]
    fractions = []
    with serving(threads) as (api, _):
        for source in IMBALANCED:
            rate, reported, served, at_half, best = _f1_scores(api, source, folder)
            fractions.append(served / best)
            cells = " | ".join(f"{each:.3f}" for each in (reported, served, at_half, best))
            lines.append(f"| {source.name} | {rate:.1%} | {cells} | {fractions[-1]:.2f} |")
    return "\n".join([*lines, f"| **Mean** | | | | | | {np.mean(fractions):.2f} |"])


def _f1_scores(api: httpx.Client, source: Source, folder: Path) -> tuple[float, ...]:
    frame = source.frame(folder)
    known, new = train_test_split(
        frame, test_size=_TEST_SIZE, stratify=frame[source.target], random_state=0
    )
    report = _train(api, known, source.target)
    reply, positive = _predict(api, report, new), report["positive_class"]
    is_positive, scores = new[source.target] == positive, np.array(reply["scores"])
    precision, recall, _ = precision_recall_curve(is_positive, scores)
    return (
        is_positive.mean(),
        report["metrics"]["f1"],
        f1_score(is_positive, [each == positive for each in reply["predictions"]]),
        f1_score(is_positive, scores >= 0.5),
        np.max(2 * precision * recall / (precision + recall).clip(1e-12)),
    )


def _train(api: httpx.Client, rows: pd.DataFrame, target: str, **fields: Any) -> dict[str, Any]:
    """The report, with the model's id."""
    form = {"target": target} | {name: json.dumps(value) for name, value in fields.items()}
    job = post(api, "/train", params={"wait": 300}, data=form, files=_file(rows))
    return api.get(f"/metrics/{job['id']}").raise_for_status().json() | {"model_id": job["id"]}


def _predict(api: httpx.Client, report: dict[str, Any], rows: pd.DataFrame) -> dict[str, Any]:
    return post(api, "/predict", params={"model_id": report["model_id"]}, files=_file(rows))


def _file(rows: pd.DataFrame) -> dict[str, Any]:
    return {"file": ("rows.csv", rows.to_csv(index=False).encode())}
