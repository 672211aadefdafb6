"""Times `GET /metrics` when a query parameter makes it recompute a large report."""

import statistics

import numpy as np
from scipy.special import expit

from benchmarks.server import TIMEOUT_SECONDS, as_csv, post, serving

_ROWS = 1_000_000


def what_if(threads: int, repeats: int) -> str:
    """A binary report on 1,000,000 held-out rows, recomputed for a new beta"""
    lines = ["| Report | Median time | Size |", "|---|---|---|"]
    with serving(threads) as (api, _):
        small, large = (post(api, "/datasets", content=_table(n))["id"] for n in (20_000, _ROWS))
        request = {"dataset_id": small, "target": "y", "algorithm": "extreme_boosting"}
        model = post(api, f"/train?wait={TIMEOUT_SECONDS}", json=request)["id"]
        for title, slices in {"Plain": [], "With a slice of 5 subgroups": ["x0"]}.items():
            pair = {"model_id": model, "dataset_id": large, "slices": slices}
            report = post(api, f"/evaluations?wait={TIMEOUT_SECONDS}", json=pair)["id"]
            replies = [
                api.get(f"/metrics/{report}", params={"beta": 2 + index}).raise_for_status()
                for index in range(repeats)
            ]
            seconds = statistics.median(reply.elapsed.total_seconds() for reply in replies)
            lines.append(f"| {title} | {seconds:.2f} s | {len(replies[0].content) / 1000:.0f} kB |")
    return "\n".join(lines)


def _table(rows: int) -> bytes:
    random = np.random.default_rng(rows)
    values = random.normal(size=(6, rows)).round(3)
    labels = random.random(rows) < expit(values.sum(axis=0) - 4)
    return as_csv({f"x{i}": x for i, x in enumerate(values)} | {"y": labels})
