"""Chooses where a stored table is trained on: in memory, from disk or on a cluster.

Boosting needs only the bins of the features. So a large table is streamed even if it would fit, and
training in memory then means that its bins are in memory.

The model is the same in each place, except that text is learnt only from a loaded table. The byte
counts below were measured as the growth of a job's resident memory. A request is rejected only if
its lower bound exceeds the limit. If a job then turns out to need more, its worker stops it.
"""

from dataclasses import dataclass, replace

from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import MEGABYTE, Limits
from woodlot.base.streams import count_chunks
from woodlot.base.warnings import warn
from woodlot.io import StoredTable
from woodlot.learners.boosting.inner_folds import MAX_HOLDOUT_ROWS
from woodlot.learners.boosting.second_order import BINNING_SAMPLE_ROWS
from woodlot.resampling import Resampler
from woodlot.runtime.hosts import Hosts, ThisMachine
from woodlot.schema import Table
from woodlot.schema.columns import Content
from woodlot.training.candidates import list_candidates
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.checks import choose_features
from woodlot.training.pipeline import Pipeline
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import LabelledRows
from woodlot.training.validation import ValidationMethod, count_folds, keeps_duplicates_together
from woodlot.trees.binning import FEATURES_PER_SAMPLING_PASS

_LIBRARY_BYTES = 400 * MEGABYTE
_MIN_CELL_BYTES, _TYPICAL_CELL_BYTES = 16, 24
_TYPICAL_ROW_BYTES = 150
_TEXT_CELL_BYTES, _TEXT_COPIES = 200, 4
_THREAD_BYTES = 50 * MEGABYTE
_STREAMED_ROW_BYTES = 12
_ADDED_ROW_BYTES = 32
_BOOTSTRAP_DRAW_BYTES = 16
_MAX_LOADED_CELLS = 2**26
"""Loaded, these take 1.6 GB. A smaller table is not worth reading again for each fit."""
_MAX_FEATURES_TO_REREAD = 2 * FEATURES_PER_SAMPLING_PASS
"""To bin a wider table, a fit would have to read it too many times."""
_STREAMING_ALGORITHMS = [name for name, entry in ALGORITHMS.items() if entry.classifier._can_stream]
_TEXT_NEEDS_MEMORY = (
    "text is learnt only in memory, and this table is so large that it trains from disk or on the "
    "cluster; send fewer rows, or raise WOODLOT_JOB_MEMORY_MB"
)


@dataclass(frozen=True)
class Resources:
    """Where a job may run."""

    machine: ThisMachine
    cluster: Hosts | None = None


def choose_hosts(
    request: TrainingRequest, stored: StoredTable, resources: Resources, limits: Limits
) -> Hosts | None:
    """The hosts that will stream the table, or None to load it into memory."""
    header, n_rows = stored.header, stored.n_rows
    features = choose_features(request, header)[0]
    # Half of a cell's cost is in the table (all columns), and half in the matrix (features only).
    n_cells = n_rows * (len(features) + len(header.columns)) // 2
    obstacle = _obstacle_to_streaming(request, limits)
    if obstacle is None:
        typical = _LIBRARY_BYTES + _TYPICAL_CELL_BYTES * n_cells + _TYPICAL_ROW_BYTES * n_rows
        texts = _text_columns(request, header)
        typical += _TEXT_CELL_BYTES * n_rows * len(texts) + _TEXT_COPIES * stored.count_bytes(texts)
        fits = typical <= limits.job_memory_mb * MEGABYTE
        if fits and (texts or resources.cluster is None):
            is_long = n_cells > _MAX_LOADED_CELLS and len(features) <= _MAX_FEATURES_TO_REREAD
            if texts or not is_long:
                return None
            budget = replace(resources.machine.resources, n_bytes=limits.job_memory_mb * MEGABYTE)
            return ThisMachine(budget, bins_fit_in_memory=True)
        return resources.cluster or resources.machine
    remedy = (
        f"use the algorithm {' or '.join(map(repr, _STREAMING_ALGORITHMS))}, which can train from "
        "disk, with 'class_weight' in place of a resampler; or send fewer rows or columns"
    )
    check_loading_fits(n_cells, limits, obstacle, remedy)
    return None


def without_text(request: TrainingRequest, header: Table) -> Table:
    """The header of a table that is streamed. Its text becomes categories, or is left out."""
    contents: dict[str, Content] = {}
    warnings, named = list(header.warnings), request.features or ()
    for name in _text_columns(request, header):
        is_left_out = header.column(name).type == "text" and name not in named
        contents[name] = "identifiers" if is_left_out else "categories"
        fate = "is left out" if is_left_out else "is only a category"
        message = f"column {name!r} {fate}, because {_TEXT_NEEDS_MEMORY}"
        warnings.append(warn("text_column", message, name))
    if all(contents.get(name) == "identifiers" for name in choose_features(request, header)[0]):
        message = f"no column is left to learn from, because {_TEXT_NEEDS_MEMORY}"
        raise InputError("no_features", message)
    return replace(header.with_contents(contents), warnings=warnings)


def _text_columns(request: TrainingRequest, header: Table) -> list[str]:
    columns = header.select(choose_features(request, header)[0]).columns
    return [c.name for c in columns if c.holds_words and c.name not in request.orders]


def check_job_memory(
    rows: LabelledRows,
    validation: ValidationMethod,
    validation_rows: LabelledRows | None,
    pipelines: list[Pipeline],
    hosts: Hosts | None,
    limits: Limits,
) -> None:
    """Check the memory that depends on the targets and the pipelines. A cluster has no limit."""
    if hosts is None:
        for pipeline in pipelines:
            _check_sampling_fits(pipeline, rows.data, limits)
    elif isinstance(hosts, ThisMachine):
        fraction = getattr(validation, "test_size", None) or getattr(validation, "repeats", 1)
        n_held_out = validation_rows.data.n_rows if validation_rows else fraction * rows.data.n_rows
        _check_streaming_fits(rows.data, validation, int(n_held_out), pipelines, hosts, limits)


def check_loading_fits(n_cells: int, limits: Limits, work: str, remedy: str) -> None:
    """Check that a table fits in a job's memory. `work` names what needs it there."""
    cause = f"{work} needs the table in memory, which takes"
    limits.check_memory(_LIBRARY_BYTES + _MIN_CELL_BYTES * n_cells, cause, remedy)


def check_resampling_fits(
    resampler: Resampler, data: TrainingSet, n_columns: int, limits: Limits
) -> None:
    try:
        n_added = resampler._count_added_rows(data)
    except InputError:  # This candidate will fail before it adds any rows.
        return
    # An interpolated row is held twice: among the new rows, and in the concatenated table.
    cell_bytes = _MIN_CELL_BYTES if resampler._reads_features else _MIN_CELL_BYTES // 2
    needed = _LIBRARY_BYTES + _MIN_CELL_BYTES * n_columns * data.n_rows
    needed += (_ADDED_ROW_BYTES + cell_bytes * n_columns) * n_added
    if n_added:
        remedy = "ask for fewer in 'sampling_strategy', or use an under-sampler"
        limits.check_memory(needed, f"resampling adds {n_added:,} rows, which takes", remedy)


def _check_sampling_fits(pipeline: Pipeline, data: TrainingSet, limits: Limits) -> None:
    """A resampler or a bootstrap can ask for far more rows than the table has."""
    if pipeline.resampler is not None:
        check_resampling_fits(pipeline.resampler, data, data.features.n_features, limits)
    for learner in pipeline.learner._self_and_nested():
        n_draws = learner._count_bootstrap_draws(data.n_rows)
        if n_draws > data.n_rows:
            needed = _LIBRARY_BYTES + _BOOTSTRAP_DRAW_BYTES * n_draws
            cause = f"drawing {n_draws:,} rows for a member takes"
            limits.check_memory(needed, cause, "lower 'max_samples'")


def _check_streaming_fits(
    data: TrainingSet,
    validation: ValidationMethod,
    n_held_out: int,
    pipelines: list[Pipeline],
    machine: ThisMachine,
    limits: Limits,
) -> None:
    """Features stay on disk, but per-row inputs, folds and held-out scores are in memory."""
    n_rows, n_features = data.n_rows, data.features.n_features
    is_weighted = data.weights.strides[0] > 0
    has_groups = data.split_groups is not None or keeps_duplicates_together(validation)
    row_bytes = _STREAMED_ROW_BYTES + 4 * count_folds(validation)
    row_bytes += 14 * (not data.n_classes) + 14 * is_weighted + 40 * has_groups
    row_bytes += 24 * (data.exposures is not None)  # The exposures, the rates and their weights.
    stops_early = any(getattr(p.learner, "n_estimators", None) is None for p in pipelines)
    # Binning, fitting and scoring run one after another, so only the largest counts.
    stage_bytes = max(
        16 * min(n_rows, BINNING_SAMPLE_ROWS) * min(n_features, FEATURES_PER_SAMPLING_PASS),
        stops_early * (60 + 2 * n_features) * min(n_rows // 10, MAX_HOLDOUT_ROWS),
        # With its bounds and its Lorenz curve, a regression takes as much as two classes.
        (60 + 16 * (data.n_classes or 2)) * n_held_out,
    )
    n_threads = min(machine.resources.n_threads, count_chunks(n_rows, n_features))
    limits.check_memory(
        _LIBRARY_BYTES + _THREAD_BYTES * n_threads + row_bytes * n_rows + stage_bytes,
        f"even from disk, {n_rows:,} rows with {n_held_out:,} held-out scores take",
        "validate by a holdout with a smaller 'test_size', or use fewer rows or threads",
    )


def _obstacle_to_streaming(request: TrainingRequest, limits: Limits) -> str | None:
    """The part of the request that needs the table in memory, worded for an error message."""
    for _, candidate in list_candidates(request, limits):
        if candidate.algorithm not in _STREAMING_ALGORITHMS:
            return f"the algorithm {candidate.algorithm!r}"
        if (method := candidate.params.get("tree_method", "hist")) != "hist":
            return f"the tree_method {method!r}"
        if candidate.resampler or candidate.rotation:
            return "a resampler" if candidate.resampler else "'rotation'"
    return None
