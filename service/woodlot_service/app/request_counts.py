"""Counts one API process's requests and their durations, for Prometheus."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPMethod
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
_BUCKET_LABELS = (*map(str, _BUCKETS), "+Inf")
_METHODS = frozenset(HTTPMethod.__members__)


@dataclass
class _RouteCounts:
    by_status: Counter[int] = field(default_factory=Counter)
    by_bucket: list[int] = field(default_factory=lambda: [0] * len(_BUCKET_LABELS))
    seconds: float = 0.0


class RequestCounts(Collector):
    """Only the event loop adds to these, so they do without the locks of the library's metrics."""

    def __init__(self) -> None:
        self._routes = defaultdict[tuple[str, str], _RouteCounts](_RouteCounts)

    def add(self, method: str, route: str, status: int, seconds: float) -> None:
        """`route` is a path template, so that clients cannot create new time series."""
        counts = self._routes[method if method in _METHODS else "other", route]
        counts.by_status[status] += 1
        counts.by_bucket[bisect_left(_BUCKETS, seconds)] += 1
        counts.seconds += seconds

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "woodlot_requests", "Requests answered.", labels=["method", "route", "status"]
        )
        durations = HistogramMetricFamily(
            "woodlot_request_duration_seconds",
            "Time from a request's headers to the last byte of its response.",
            labels=["method", "route"],
        )
        # The event loop may add to the counts meanwhile, so they are copied.
        for labels, counts in list(self._routes.items()):
            for status, count in list(counts.by_status.items()):
                requests.add_metric([*labels, str(status)], count)
            buckets = list(zip(_BUCKET_LABELS, accumulate(counts.by_bucket), strict=True))
            durations.add_metric(labels, buckets, counts.seconds)
        yield from (requests, durations)
