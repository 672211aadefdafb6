"""Measures a finished model on another table, which is read by the model's own rules."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from woodlot.arrays import Integers
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.errors import InputError, Notice
from woodlot.evaluation import MAX_SLICES, HeldOutScores, Slice, ValidationSummary
from woodlot.model import Model
from woodlot.schema import RawTable, Table
from woodlot.schema.cells import quote_some
from woodlot.schema.names import match_names
from woodlot.training.columns import read_weights
from woodlot.training.validation import RequestPart


class EvaluationRequest(RequestPart):
    slices: list[str] = Field(
        [], max_length=MAX_SLICES, description="Columns whose subgroups get figures of their own."
    )


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    model: Model
    data: TrainingSet
    rows: Integers
    """The position in the table of each row of `data`."""
    groups: Integers | None
    slices: dict[str, Slice]
    notices: list[Notice]


def plan_evaluation(
    request: EvaluationRequest, model: Model, table: Table, source: RawTable | Table
) -> EvaluationPlan:
    """Make every check. The model reads `source`, whose cells no other typing has touched."""
    target = model.target
    features, notices = model.schema.encode(source)
    targets = target.encode(source)
    if np.isnan(targets).all():
        message = f"the target {target.name!r} has no values here, so there is nothing to measure"
        raise InputError("invalid_target", message)

    weight = _find(table, model.recipe.get("weight"), "every row has weight 1", notices)
    labelled = np.flatnonzero(~np.isnan(targets))
    weights = read_weights(table, weight, labelled)
    rows, weights = labelled[weights > 0], weights[weights > 0]
    if n_gaps := len(targets) - len(labelled):
        message = f"left out {n_gaps} of {len(targets)} rows, with no value in {target.name!r}"
        notices.append(Notice("missing_target", message, target.name))
    validation = model.recipe.get("validation", {})
    group = validation.get("column") if validation.get("method") == "group" else None
    group = _find(table, group, "the intervals take the rows to be independent", notices)
    data = TrainingSet(
        features=features.take(rows),
        targets=targets[rows].astype(np.int64 if target.classes else np.float64),
        weights=weights,
        n_classes=len(target.classes),
        classes=tuple(target.classes),
    )
    sliced = table.select(list(dict.fromkeys(request.slices))).data
    return EvaluationPlan(
        model=model,
        data=data,
        rows=rows,
        groups=None if group is None else _group_codes(table, group)[rows],
        slices={name: Slice.of(sliced[name].take(rows)) for name in sliced.column_names},
        notices=[*notices, *_absent_classes(data)],
    )


def evaluate(plan: EvaluationPlan, context: FitContext) -> HeldOutScores:
    model, target = plan.model, plan.model.target
    scored = model.score(plan.data.features, n_threads=context.n_threads)
    index_of = {label: index for index, label in enumerate(target.classes)}
    threshold_goal = model.recipe.get("threshold") or {}
    return HeldOutScores(
        row=plan.rows,
        repeat=np.zeros(len(plan.rows), np.int32),
        fold=np.zeros(len(plan.rows), np.int32),
        weight=plan.data.weights,
        actual=plan.data.targets,
        predicted=np.array([index_of.get(label, label) for label in scored.predictions]),
        scores=scored.probabilities if scored.scores is None else scored.scores,
        groups=plan.groups,
        slices=plan.slices,
        task=target.task,
        validation=ValidationSummary(method="dataset", rows=len(plan.rows)),
        classes=target.classes,
        positive_index=target.positive_index,
        threshold=model.threshold,
        beta=threshold_goal.get("beta", 1.0),
    )


def _find(table: Table, name: str | None, otherwise: str, notices: list[Notice]) -> str | None:
    """How this table spells a column that training used beside its features, if it has it."""
    if name is None:
        return None
    spelled = match_names([name], table.data.column_names).get(name)
    if spelled is None:
        message = f"training used the column {name!r}, which this table lacks, so {otherwise}"
        notices.append(Notice("column_absent", message, name))
    return spelled


def _group_codes(table: Table, name: str) -> Integers:
    """Rows without a value form one group."""
    values = table.data[name]
    return np.asarray(pc.index_in(values, pc.unique(values)).to_numpy())


def _absent_classes(data: TrainingSet) -> list[Notice]:
    if not data.n_classes or (totals := data.class_totals()).all():
        return []
    absent = [data.classes[index] for index in np.flatnonzero(totals == 0)]
    message = f"no row is of class {quote_some(absent)}, so some figures are undefined"
    return [Notice("class_absent", message)]
