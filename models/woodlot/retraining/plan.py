"""From a model, its training table and a monitor's labelled rows to the next model's table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.base.arrays import Bools, Integers
from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.batch.compare import evaluate_pair, plan_comparison
from woodlot.batch.evaluate import EvaluationRequest
from woodlot.evaluation import HeldOutScores
from woodlot.io import StoredTable
from woodlot.model.trained import TrainedModel
from woodlot.retraining.columns import (
    LabelledLog,
    Roles,
    as_table,
    fill_missing,
    header_for,
    in_columns_of,
    read_logged,
)
from woodlot.retraining.hold_back import MIN_NEW_ROWS, HoldBackUnits, hold_back, units_by_time
from woodlot.retraining.overlap import NO_ROW, Fingerprints, Overlap, find_overlap
from woodlot.schema import Table
from woodlot.training import TrainingRequest
from woodlot.training.evaluation_tables import LoadedEvaluationTable
from woodlot.training.rows import rank_in_time, read_groups
from woodlot.training.validation import TimeValidation


@dataclass(frozen=True, eq=False)
class RetrainingPlan:
    request: TrainingRequest
    model: TrainedModel
    stored: StoredTable
    logged: Table
    overlap: Overlap
    is_held_back: Bools
    """For each of `overlap.new_rows`."""
    warnings: list[WarningItem]

    def chunks(self) -> Iterator[Table]:
        """The new training table: the old rows with their latest outcomes, then the new rows."""
        overlap, name = self.overlap, self.model.target.name
        position, outcomes = self.logged.data.column_names.index(name), self.logged.data[name]
        for rows, chunk in zip(self.stored.groups, _chunks(self.stored, self.logged), strict=True):
            sources = overlap.outcome_rows[rows]
            latest = outcomes.take(pa.array(sources, mask=sources == NO_ROW))
            data = chunk.data.set_column(position, name, pc.coalesce(latest, chunk.data[name]))
            yield chunk.with_data(data)
        yield self._new_rows(~self.is_held_back)

    def compare(self, new: TrainedModel, old_id: str, context: FitContext) -> HeldOutScores:
        """The new model's scores on the rows that were held back, paired with the old one's."""
        rows = self._new_rows(self.is_held_back)
        # These rows are known to be new to both, so none is left out for resembling another.
        first, second = (replace(each, training_hashes=None) for each in (new, self.model))
        request, table = EvaluationRequest(slices=[]), LoadedEvaluationTable(rows, rows)
        reason = f"The retraining held back the newest {rows.data.num_rows:,} labelled rows."
        if new.target.task == "binary":
            reason += " Each model is measured at its own threshold."
        pair = plan_comparison(request, first, second, table)
        # The deciding metric was fixed beforehand, by the old model's objective.
        return replace(evaluate_pair(pair, old_id, reason, context), objective=self.model.objective)

    def _new_rows(self, mask: Bools) -> Table:
        return self.logged.with_data(self.logged.data.take(self.overlap.new_rows[mask]))


def plan_retraining(
    model: TrainedModel, sent: Mapping[str, Any], stored: StoredTable, log: LabelledLog
) -> RetrainingPlan:
    """`sent` is the model's request as it was sent, and `stored` the table it was trained on."""
    stored = stored.with_content()
    roles = Roles.of(model, stored.header, log.key)
    header = header_for(stored, roles)
    values = read_logged(log, model, header)
    has_times = roles.time is not None and (
        roles.time in roles.inputs or not values[roles.time].null_count
    )
    values, warnings = fill_missing(values, log, roles, stored)
    logged = as_table(values, header)

    trained, served = (
        Fingerprints.of(chunks, model, roles.key, log.monitor_id)
        for chunks in (_chunks(stored, logged), [logged])
    )
    overlap = find_overlap(trained, served)
    n_logged, n_unseen = logged.data.num_rows, len(overlap.new_rows)
    rows = overlap.new_rows[_can_be_trained_on(logged, model, roles)[overlap.new_rows]]
    _check_enough(len(rows), n_logged - n_unseen)
    if n_unusable := n_unseen - len(rows):
        message = f"left out {n_unusable:,} logged rows, which have no positive weight or exposure"
        warnings.append(warn("zero_exposure" if model.schema.exposure else "zero_weight", message))

    units = HoldBackUnits(rows, rows, np.ones(len(rows), bool))
    if roles.group:
        units = _by_group(roles.group, stored, logged, rows)
    elif roles.time and has_times:
        ranks = rank_in_time(_logged_then_stored(roles.time, stored, logged).data[roles.time])
        units = units_by_time(ranks[rows], ranks[n_logged:], roles.time)
    elif model.request["validation"].get("group_duplicates"):
        units = HoldBackUnits(
            served.inputs[rows], rows, ~np.isin(served.inputs[rows], trained.inputs)
        )
    classes = model.target.encode(logged)[rows].astype(np.int64) if model.target.classes else None
    return RetrainingPlan(
        request=_request_for(sent, model, roles, logged),
        model=model,
        stored=stored,
        logged=logged,
        overlap=overlap._replace(new_rows=rows),
        is_held_back=hold_back(units, classes),
        warnings=warnings,
    )


def _chunks(stored: StoredTable, like: Table) -> Iterator[Table]:
    names = [name for name in like.data.column_names if name in stored.header.data.column_names]
    return (in_columns_of(like, chunk) for chunk in stored.chunks(names))


def _can_be_trained_on(logged: Table, model: TrainedModel, roles: Roles) -> Bools:
    """For each row, whether it has a target, and its weight and its exposure are positive."""
    is_usable = np.array(logged.data[roles.target].is_valid(), bool)
    for name in filter(None, [roles.weight, model.request.get("exposure")]):
        is_usable &= pc.greater(logged.data[name], 0).fill_null(False).to_numpy()
    return is_usable


def _check_enough(n_new: int, n_known: int) -> None:
    if n_new < MIN_NEW_ROWS:
        known = f", besides {n_known:,} that the model was trained on" if n_known else ""
        raise InputError(
            "too_few_labelled_rows",
            f"a retraining needs {MIN_NEW_ROWS} new labelled rows, to learn from some and compare "
            f"on the others, but the log has {n_new}{known}; send more outcomes first",
        )


def _logged_then_stored(name: str, stored: StoredTable, logged: Table) -> Table:
    """One column of both tables, so that its values are numbered alike."""
    column = logged.select([name])
    parts = [column.data, *(chunk.data for chunk in _chunks(stored, column))]
    return column.with_data(pa.concat_tables(parts))


def _by_group(name: str, stored: StoredTable, logged: Table, rows: Integers) -> HoldBackUnits:
    both = _logged_then_stored(name, stored, logged)
    groups = read_groups(both, name, np.arange(both.data.num_rows))
    is_unseen = ~np.isin(groups[rows], groups[logged.data.num_rows :])
    return HoldBackUnits(groups[rows], rows, is_unseen, name)


def _request_for(
    sent: Mapping[str, Any], model: TrainedModel, roles: Roles, logged: Table
) -> TrainingRequest:
    """The request that makes each automatic choice again, except those that callers rely on.

    Those are the task, the positive class, and that no further column is needed.
    """
    request, names = TrainingRequest.model_validate(sent), logged.data.column_names
    used = {*roles.inputs, roles.target}
    changes: dict[str, Any] = {
        "task": model.target.task,
        "positive_class": model.target.positive_class,
        "ignore": [name for name in names if name not in used],
        "orders": {name: order for name, order in request.orders.items() if name in names},
    }
    if isinstance(request.validation, TimeValidation) and roles.time:
        has_missing = logged.data[roles.time].null_count > 0
        allow_missing = has_missing or model.request["validation"].get("allow_missing", False)
        changes["validation"] = request.validation.model_copy(
            update={"column": roles.time, "allow_missing": allow_missing}
        )
    return request.model_copy(update=changes)
