"""XGBoost on a large Parquet file, whose last row groups are held out. Times include reading."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
import pyarrow.parquet as pq
import xgboost
import xgboost.dask
from sklearn.metrics import roc_auc_score

from benchmarks.memory import peak_megabytes

GROUP_ROWS, HELD_OUT_ROWS = 250_000, 1_000_000

_HELD_OUT_GROUPS = HELD_OUT_ROWS // GROUP_ROWS
_SETTINGS = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": 6, "eta": 0.1}


class Result(NamedTuple):
    seconds: float
    auc: float
    peak_megabytes: float | None


class _RowGroups(xgboost.DataIter):
    def __init__(self, file: Path, cache_prefix: str | None) -> None:
        super().__init__(cache_prefix)
        self._file, self._next = file, 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._next == _n_training_groups(self._file):
            return False
        rows = _read(self._file, self._next)
        input_data(data=np.ascontiguousarray(rows[:, :-1]), label=rows[:, -1].copy())
        self._next += 1
        return True

    def reset(self) -> None:
        self._next = 0


def on_one_machine(file: Path, n_trees: int, threads: int, external: bool) -> Result:
    started = time.perf_counter()
    if external:
        groups = _RowGroups(file, str(file.with_name("cache")))
        matrix = xgboost.ExtMemQuantileDMatrix(groups, nthread=threads)
    else:
        matrix = xgboost.QuantileDMatrix(_RowGroups(file, None), nthread=threads)
    auc = _held_out_auc(xgboost.train(_SETTINGS | {"nthread": threads}, matrix, n_trees), file)
    return Result(time.perf_counter() - started, auc, peak_megabytes())


def on_cluster(client: Any, file: Path, n_trees: int) -> Result:
    shape = GROUP_ROWS, pq.read_metadata(file).num_columns
    tracker = xgboost.collective.Config(tracker_host_ip="127.0.0.1")

    def fit(n_groups: int, rounds: int) -> xgboost.Booster:
        parts = [dask.delayed(_read)(file, group) for group in range(n_groups)]
        rows = dask.array.concatenate([dask.array.from_delayed(p, shape, "f4") for p in parts])
        matrix = xgboost.dask.DaskQuantileDMatrix(client, rows[:, :-1], rows[:, -1])
        return xgboost.dask.train(client, _SETTINGS, matrix, rounds, coll_cfg=tracker)["booster"]

    with client.as_current():
        fit(4, 1)  # The workers load the library.
        started = time.perf_counter()
        auc = _held_out_auc(fit(_n_training_groups(file), n_trees), file)
    return Result(time.perf_counter() - started, auc, None)


def _n_training_groups(file: Path) -> int:
    return pq.read_metadata(file).num_row_groups - _HELD_OUT_GROUPS


def _read(file: Path, group: int) -> np.ndarray:
    with pq.ParquetFile(file) as opened:
        columns = opened.read_row_group(group, use_threads=False).columns
    return np.array([column.to_numpy() for column in columns], np.float32).T


def _held_out_auc(booster: xgboost.Booster, file: Path) -> float:
    first, labels, scores = _n_training_groups(file), [], []
    for group in range(first, first + _HELD_OUT_GROUPS):
        rows = _read(file, group)
        labels.append(rows[:, -1].copy())
        scores.append(booster.inplace_predict(np.ascontiguousarray(rows[:, :-1])))
    return roc_auc_score(np.concatenate(labels), np.concatenate(scores))
