"""Chooses where a stored table is trained on: in memory, from disk or on a cluster.

The model is the same in each place. The costs below were measured as the growth of a job's
resident memory. A request is refused only if its least cost is past the budget; one that then turns
out to need more is stopped by its worker.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.base.streams import count_chunks
from woodlot.io import StoredTable
from woodlot.learners.boosting.second_order import BINNING_SAMPLE_ROWS
from woodlot.learners.boosting.tuning import MAX_HOLDOUT_ROWS
from woodlot.resampling import Resampler
from woodlot.runtime.hosts import Hosts, ThisMachine
from woodlot.schema import Table
from woodlot.training.candidates import list_candidates
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.checks import check_names, check_request, choose_features
from woodlot.training.plan import TrainingPlan, plan_training
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import EvaluationTable, StreamedTable
from woodlot.training.validation import count_folds
from woodlot.trees.binning import FEATURES_PER_SAMPLING_PASS

_MEGABYTE = 2**20
_LIBRARY_BYTES = 400 * _MEGABYTE
_LEAST_CELL_BYTES, _LIKELY_CELL_BYTES = 16, 24
_LIKELY_ROW_BYTES = 150
_THREAD_BYTES = 50 * _MEGABYTE
_STREAMED_ROW_BYTES = 12
_ADDED_ROW_BYTES = 32
_DRAW_BYTES = 16
_STREAMING = [name for name, entry in ALGORITHMS.items() if entry.classifier._can_stream]


@dataclass(frozen=True)
class Resources:
    machine: ThisMachine
    cluster: Hosts | None = None


def plan_stored(
    request: TrainingRequest,
    stored: StoredTable,
    resources: Resources,
    find_dataset: Callable[[str], EvaluationTable],
    limits: Limits,
    *,
    only_to_check: bool = False,
) -> TrainingPlan:
    hosts = choose_hosts(request, stored.header, stored.n_rows, resources, limits)
    plan_on = partial(
        plan_training,
        request,
        find_dataset=find_dataset,
        limits=limits,
        n_threads=resources.machine.resources.n_threads,
        only_to_check=only_to_check,
        started=time.monotonic(),
    )
    if hosts is None:
        # A check gives the same answer either way, and need not load a long table.
        is_long = len(stored.groups) > 1
        streams = only_to_check and is_long and not _obstacle_to_streaming(request, limits)
        plan = plan_on(StreamedTable(stored, resources.machine) if streams else stored.read())
        check_samples_fit(plan, limits)
        return plan
    plan = plan_on(StreamedTable(stored, hosts))
    if hosts is resources.machine:
        check_streaming_fits(plan, resources, limits)
    return plan


def choose_hosts(
    request: TrainingRequest, head: Table, n_rows: int, resources: Resources, limits: Limits
) -> Hosts | None:
    """None if the table is to be loaded."""
    check_request(request, None, limits)
    check_names(request, head)
    # Half of a cell's cost is the table, with every column; half the matrix, with only features.
    n_cells = n_rows * (len(choose_features(request, head)[0]) + len(head.columns)) // 2
    obstacle = _obstacle_to_streaming(request, limits)
    if obstacle is None:
        likely = _LIBRARY_BYTES + _LIKELY_CELL_BYTES * n_cells + _LIKELY_ROW_BYTES * n_rows
        return resources.cluster or (
            resources.machine if likely > limits.job_memory_mb * _MEGABYTE else None
        )
    remedy = (
        f"use the algorithm {' or '.join(map(repr, _STREAMING))}, which can train from disk, with "
        "'class_weight' in place of a resampler; or send fewer rows or columns"
    )
    check_loading_fits(n_cells, limits, obstacle, remedy)
    return None


def check_loading_fits(n_cells: int, limits: Limits, work: str, remedy: str) -> None:
    cause = f"{work} needs the table in memory, which takes"
    limits.check_memory(_LIBRARY_BYTES + _LEAST_CELL_BYTES * n_cells, cause, remedy)


def check_samples_fit(plan: TrainingPlan, limits: Limits) -> None:
    """A resampler or a bootstrap can ask for far more rows than the table has."""
    data = plan.data
    for pipeline in plan.pipelines:
        if pipeline.resampler is not None:
            check_resampling_fits(pipeline.resampler, data, data.features.n_features, limits)
        for learner in pipeline.learner._self_and_nested():
            n_draws = learner._count_bootstrap_draws(data.n_rows)
            least = _LIBRARY_BYTES + _DRAW_BYTES * n_draws
            if n_draws > data.n_rows:
                cause = f"drawing {n_draws:,} rows for a member takes"
                limits.check_memory(least, cause, "lower 'max_samples'")


def check_resampling_fits(
    resampler: Resampler, data: TrainingSet, n_columns: int, limits: Limits
) -> None:
    try:
        n_added = resampler._count_added_rows(data)
    except InputError:  # A candidate that does not suit the rows fails by itself, and makes none.
        return
    # A blended row is held twice: among the new rows, and in the joined table.
    cell_bytes = _LEAST_CELL_BYTES if resampler._reads_features else _LEAST_CELL_BYTES // 2
    least = _LIBRARY_BYTES + _LEAST_CELL_BYTES * n_columns * data.n_rows
    least += (_ADDED_ROW_BYTES + cell_bytes * n_columns) * n_added
    if n_added:
        remedy = "ask for fewer in 'sampling_strategy', or use an under-sampler"
        limits.check_memory(least, f"resampling adds {n_added:,} rows, which takes", remedy)


def check_streaming_fits(plan: TrainingPlan, resources: Resources, limits: Limits) -> None:
    """Features stay on disk, but each row's target and fold, and the held-out scores, do not."""
    data, validation, n_features = plan.data, plan.validation, plan.data.features.n_features
    row_bytes = _STREAMED_ROW_BYTES + 4 * count_folds(validation)
    row_bytes += 14 * (not data.n_classes) + 14 * (plan.request.weight is not None)
    row_bytes += 40 * (data.split_groups is not None)
    share = getattr(validation, "test_size", None) or getattr(validation, "repeats", 1)
    n_held_out = plan.outside.data.n_rows if plan.outside else int(share * data.n_rows)
    tunes = any(getattr(each.learner, "n_estimators", None) is None for each in plan.pipelines)
    # Choosing bins, fitting and scoring follow each other, so only the dearest counts.
    stages = (
        16 * min(data.n_rows, BINNING_SAMPLE_ROWS) * min(n_features, FEATURES_PER_SAMPLING_PASS),
        tunes * (60 + 2 * n_features) * min(data.n_rows // 10, MAX_HOLDOUT_ROWS),
        (60 + 16 * data.n_classes) * n_held_out,
    )
    n_threads = min(resources.machine.resources.n_threads, count_chunks(data.n_rows, n_features))
    needed = _LIBRARY_BYTES + _THREAD_BYTES * n_threads + row_bytes * data.n_rows + max(stages)
    limits.check_memory(
        needed,
        f"even from disk, {data.n_rows:,} rows with {n_held_out:,} held-out scores take",
        "validate by a holdout with a smaller 'test_size', or use fewer rows or threads",
    )


def _obstacle_to_streaming(request: TrainingRequest, limits: Limits) -> str | None:
    for _, candidate in list_candidates(request, limits):
        if candidate.algorithm not in _STREAMING:
            return f"the algorithm {candidate.algorithm!r}"
        if (method := candidate.params.get("tree_method", "hist")) != "hist":
            return f"the tree_method {method!r}"
        if candidate.resampler or candidate.rotation:
            return "a resampler" if candidate.resampler else "'rotation'"
    return None
