import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.evaluation.simulation import sample
from woodlot.evaluation import RANKABLE_METRICS, Slice, build_report, paired_difference


def awkward(rng, task):
    """A few rows, perhaps with tied or certain scores, one class, or weights far apart."""
    rows = int(rng.choice([1, 2, 3, 8, 30]))
    scores = sample(rng, rows, task, group_size=rng.choice([1, 1, 4]), repeats=rng.choice([1, 2]))
    count = len(scores.row)
    changes = {
        "weight": rng.choice([1e-100, 1e-9, 1, 1e100], count),
        "predicted": rng.choice([scores.actual, np.zeros_like(scores.actual)]),
        "actual": np.ones_like(scores.actual),
        "fold": scores.row % 3,
        "slices": {"s": Slice.of(pa.chunked_array([scores.row % 2]))},
    }
    if task != "regression":
        certain = np.eye(4)[scores.predicted] if task == "multiclass" else scores.scores.round()
        changes["scores"] = certain
    scores.validation.method = rng.choice(["kfold", "group", "time"]).item()
    return replace(scores, **{name: new for name, new in changes.items() if rng.random() < 0.4})


@pytest.mark.parametrize("task", RANKABLE_METRICS)
def test_any_sample_gives_strict_json_and_intervals_around_their_figures(task):
    rng = np.random.default_rng(0)
    for _ in range(180):
        scores = awkward(rng, task)
        report = build_report(scores)
        json.dumps(report.model_dump(), allow_nan=False)
        assert report.intervals.keys() == report.metrics.keys()
        for name, ends in report.intervals.items():
            assert ends is None or ends[0] <= report.metrics[name] <= ends[1], name
        metric = rng.choice([*RANKABLE_METRICS[task]])
        assert paired_difference(scores, scores, metric) in (None, (0, 0, 0))
