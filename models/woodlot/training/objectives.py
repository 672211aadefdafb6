"""A regression job's objectives: the targets that they accept, their choice, and how they compare.

Each candidate's objective is settled once, before the folds, so that the report measures the same
loss in every fold and the served model minimises it too.
"""

from collections.abc import Sequence
from typing import Any

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import HeldOutScores, default_metric
from woodlot.learners.boosting.objective_selection import select_objective
from woodlot.objectives.choice import SQUARED, ObjectiveChoice
from woodlot.schema.cells import counted
from woodlot.training.builders import has_mean_leaves
from woodlot.training.pipeline import Pipeline
from woodlot.training.rows import LabelledRows, describe_rows

_MEAN_LEAVES = "Each leaf's rate minimises its deviance, and splits are chosen by squared error."


def check_targets(objective: ObjectiveChoice | None, rows: LabelledRows, target: str) -> None:
    """Reject a target outside the objective's domain, and name its row.

    With an exposure, a negative target is far more often an error than a loss or a refund, so it
    needs an objective that allows it.
    """
    if objective is None or objective.name == "auto":
        if rows.data.exposures is None:
            return
        problem = _outside_domain(ObjectiveChoice(name="poisson"), rows, target)
        remedy = "a count or an amount must not be negative; correct it, or set 'objective' to "
        remedy += "'squared' if the target can be"
    else:
        problem = _outside_domain(objective, rows, target)
        remedy = f"{_domain_of(objective)}; correct it, or choose another 'objective'"
        if objective.name == "gamma":
            remedy += ", such as 'tweedie' for amounts with zeros"
    if problem:
        raise InputError("invalid_target", f"{problem}, but {remedy}")


def check_evaluation_targets(
    objective: ObjectiveChoice | None, rows: LabelledRows, target: str
) -> list[WarningItem]:
    """The same for rows that a settled objective is only measured on.

    `auto` may have chosen the objective, so such rows get a warning, unless they are negative
    counts or amounts with an exposure.
    """
    if objective is None or not (problem := _outside_domain(objective, rows, target)):
        return []
    problem += f", but {_domain_of(objective)}"
    if rows.data.exposures is not None and rows.data.targets.min() < 0:
        raise InputError("invalid_target", f"{problem}; correct it")
    return [warn("outside_objective", f"{problem}, so the deviance is undefined", target)]


def settle_objectives(
    pipelines: Sequence[Pipeline], data: TrainingSet, context: FitContext
) -> list[Pipeline]:
    """Fix each regressor to one objective. Candidates with the same learner share one choice."""
    chosen: dict[str, tuple[ObjectiveChoice, str]] = {}
    settled = []
    for pipeline in pipelines:
        candidate = pipeline.candidate
        key = repr((candidate.algorithm, candidate.params, candidate.objective))
        try:
            if key not in chosen:
                chosen[key] = _choose(pipeline, data, context)
            pipeline = pipeline.with_objective(*chosen[key])
        except InputError:
            if len(pipelines) == 1:  # Among several, it fails again and the leaderboard says why.
                raise
        settled.append(pipeline)
    return settled


def _choose(
    pipeline: Pipeline, data: TrainingSet, context: FitContext
) -> tuple[ObjectiveChoice, str]:
    """With an exposure, trees and forests get the deviance that a booster would."""
    candidate, asked = pipeline.candidate, pipeline.candidate.objective
    if data.exposures is not None and has_mean_leaves(candidate.algorithm, candidate.params):
        if asked is None or asked.name == "auto":
            choice, reason = select_objective(data, context)
            return choice, f"{reason} {_MEAN_LEAVES}"
        if asked.power:
            return asked, f"It was asked for. {_MEAN_LEAVES}"
    return pipeline.learner._choose_objective(data, context)


def warn_of_impossible_rates(scores: HeldOutScores) -> list[WarningItem]:
    """Without a log link, a learner can predict a rate below 0, or 0 where there are claims."""
    if scores.exposure is None or scores.actual.min() < 0:
        return []
    has_deviance = default_metric("regression", scores.objective) == "deviance"
    is_missed = (scores.predicted == 0) & (scores.actual > 0) & has_deviance
    if count := int((scores.predicted < 0).sum()):
        problem, remedy = "is negative", "use"
    elif count := int(is_missed.sum()):
        problem = "is 0 where the target is not, which makes the deviance infinite"
        remedy = "raise 'min_weight_fraction_leaf', or use"
    else:
        return []
    message = f"for {counted(count, 'held-out row')} the predicted rate {problem}; {remedy} "
    return [warn("impossible_rates", message + "the algorithm 'auto', whose rates are positive")]


def ranking_metric(pipelines: Sequence[Pipeline], data: TrainingSet) -> str:
    """The default metric of a comparison. With an exposure, even squared error is a deviance."""
    metric = default_metric("regression", ranking_objective(pipelines, None))
    return "deviance" if metric == "rmse" and data.exposures is not None else metric


def ranking_objective(pipelines: Sequence[Pipeline], metric: str | None) -> dict[str, Any] | None:
    """The one objective by whose loss all candidates are measured. None for classifiers.

    Of those that define `metric`, it is the first that the request names. If it names none, it is
    the one that the candidates share, the first if all have a log link, or else squared error.
    """
    settled = [each for each in pipelines if each.choice]
    if metric is not None:  # Such as "pinball", which only a quantile objective defines.
        loss = metric.removesuffix("_explained")
        own = [each for each in settled if default_metric("regression", each.objective) == loss]
        settled = own or settled
    if named := [each for each in settled if each.candidate.objective == each.choice]:
        return named[0].objective
    choices = [each.choice for each in settled if each.choice]
    if not choices:
        return None
    agree = all(each == choices[0] for each in choices) or all(each.power for each in choices)
    return settled[0].objective if agree else SQUARED.model_dump()


def _outside_domain(objective: ObjectiveChoice, rows: LabelledRows, target: str) -> str | None:
    targets = rows.data.targets
    is_outside = objective.is_outside_domain(targets)
    if not is_outside.any():
        return None
    place = describe_rows(rows.positions[is_outside])
    return f"the target {target!r} is {targets[is_outside.argmax()]:g} in {place}"


def _domain_of(objective: ObjectiveChoice) -> str:
    domain = "above 0" if objective.name == "gamma" else "of 0 or more"
    return f"the objective {objective.name!r} needs values {domain}"
