"""Counts one API process's predictions by model, for Prometheus."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

MAX_MODELS = 200
"""Each model has its own time series, so only those that were used last are kept."""


@dataclass
class ModelCounts:
    n_requests: int = 0
    n_rows: int = 0
    warnings: Counter[str] = field(default_factory=Counter)
    """By code, how many requests got the warning."""


class PredictionCounts:
    """Only the event loop adds to these, so they need no lock."""

    def __init__(self) -> None:
        self.n_rows = 0
        self.by_model: OrderedDict[str, ModelCounts] = OrderedDict()

    def add(
        self, model_id: str, n_rows: int, warning_codes: Iterable[str], n_requests: int = 1
    ) -> None:
        """`warning_codes` has each code once for every request that got it."""
        counts = self.by_model.get(model_id) or self.by_model.setdefault(model_id, ModelCounts())
        self.by_model.move_to_end(model_id)
        if len(self.by_model) > MAX_MODELS:
            self.by_model.popitem(last=False)
        self.n_rows += n_rows
        counts.n_requests += n_requests
        counts.n_rows += n_rows
        for code in warning_codes:
            counts.warnings[code] += 1
