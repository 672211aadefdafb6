"""Carries out a plan: fit and score each fold, then settle on the model to serve."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.arrays import Array
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.errors import Notice
from woodlot.evaluation import HeldOutScores, ValidationSummary
from woodlot.model import Model
from woodlot.training.plan import Plan
from woodlot.training.validation import Fold

_SHIFTED_PROBABILITIES = Notice(
    "shifted_probabilities",
    "probabilities follow the classes' shares after resampling, not their shares in the real "
    "population; the report's figures come from real rows only",
)


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model
    scores: HeldOutScores
    notices: list[Notice]
    """The plan's notices, then those of the fits."""


def train(plan: Plan, context: FitContext) -> Outcome:
    """The seed and the time limit are the request's. Each fit gets a share of the time left."""
    request, data = plan.request, plan.data
    deadline = min(context.deadline, time.monotonic() + request.time_limit)
    context = dataclasses.replace(context, seed=request.seed, deadline=deadline, notices=[])
    n_fits = plan.validation.n_fits + bool(request.refit)

    entries = []
    for index, fold in enumerate(plan.validation.split(data, request.seed)):
        step = context.step(index, n_fits, fold.stage)
        model = _fit(plan, data.take(fold.training_rows), step)
        entries.append(_score(plan, model, fold, context.n_threads))
    if request.refit:
        step = context.step(n_fits - 1, n_fits, "fitting on all rows")
        model = _fit(plan, data, step)
    step.report(1)

    notices = [*plan.notices, *context.notices]
    if request.resampler is not None:
        notices.append(_SHIFTED_PROBABILITIES)
    return Outcome(model, _gathered(plan, entries, model.threshold), list(dict.fromkeys(notices)))


def _fit(plan: Plan, data: TrainingSet, context: FitContext) -> Model:
    context.report(0)
    return Model(
        schema=plan.schema,
        target=plan.target,
        predictor=plan.pipeline.fit(data, context),
        threshold=None if plan.request.threshold is None else plan.request.threshold.value,
        recipe=plan.request.model_dump(mode="json"),
    )


def _score(plan: Plan, model: Model, fold: Fold, n_threads: int) -> dict[str, Array]:
    """One fold's part of each column of the held-out scores, decided just as in serving."""
    data, rows = plan.data, fold.held_out_rows
    scored = model.score(data.features.take(rows), n_threads=n_threads)
    columns: dict[str, Array] = {
        "row": plan.rows[rows],
        "repeat": np.full(len(rows), fold.repeat, np.int32),
        "fold": np.full(len(rows), fold.number, np.int32),
        "weight": data.weights[rows],
        "actual": data.targets[rows],
    }
    if scored.probabilities is None:
        return columns | {"predicted": np.array(scored.predictions)}
    index_of = {label: index for index, label in enumerate(data.classes)}
    return columns | {
        "predicted": np.array([index_of[label] for label in scored.predictions]),
        "scores": scored.probabilities if scored.scores is None else scored.scores,
    }


def _gathered(
    plan: Plan, entries: list[dict[str, Array]], threshold: float | None
) -> HeldOutScores:
    """All folds' entries, each repeat in the order of the table."""
    columns = {name: np.concatenate([part[name] for part in entries]) for name in entries[0]}
    order = np.lexsort([columns["row"], columns["repeat"]])
    n_rows = int(np.count_nonzero(np.bincount(columns["row"])))
    in_order: dict[str, Any] = {name: column[order] for name, column in columns.items()}
    return HeldOutScores(
        **in_order,
        task=plan.target.task,
        validation=ValidationSummary(**plan.validation.model_dump(), rows=n_rows),
        classes=plan.target.classes,
        positive_index=plan.target.positive_index,
        threshold=threshold,
    )
