"""Each learner against itself on one thread."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import tables
from benchmarks.boosting import boosters
from benchmarks.comparison import Rival, as_markdown, fit_ratios, prediction_ratios
from benchmarks.forests import forests

_EFFICIENCY = 0.85
_SPIN = "import time\nwhile time.process_time() < 300: pass"  # It ends even if nothing stops it.


def against_one(threads: int, repeats: int) -> str:
    """All threads against one"""
    large, medium = tables.generated(1_000_000, 200_000), tables.generated(100_000, 500_000)
    boosting = [boosters(count)[0] for count in (threads, 1)]
    forest = [forests("Random forest", True, 50, count)[0] for count in (threads, 1)]
    ratios = []
    for work, measure, (on_all, on_one), split in (
        ("boosting 1M x 28", fit_ratios, boosting, large),
        ("a forest on 100k x 28", fit_ratios, forest, medium),
        ("predicting 500k x 28", prediction_ratios, boosting, medium),
    ):
        rival = Rival("one thread", on_one, _EFFICIENCY * threads)
        ratios += measure(f"Threads, {work}", on_all, [rival], split, repeats)
    with _busy_process():
        work, (on_all, on_one) = "Threads, boosting 100k x 28 beside a busy process", boosting
        ratios += fit_ratios(work, on_all, [Rival("one thread", on_one, 1)], medium, repeats)
    return as_markdown(ratios)


@contextmanager
def _busy_process() -> Iterator[None]:
    """Keep one processor busy, as the API does beside a worker."""
    with subprocess.Popen([sys.executable, "-c", _SPIN]) as process:
        try:
            yield
        finally:
            process.kill()
