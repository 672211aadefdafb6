"""Refuses a request whose parts do not go together, whatever its table holds."""

import itertools
from contextlib import AbstractContextManager, nullcontext

from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.evaluation import RANKABLE_METRICS
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.schema import Task
from woodlot.training.candidates import every_value, list_candidates
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.column_roles import check_roles
from woodlot.training.learners import build_learner, check_for_any_task
from woodlot.training.pipeline import build_resampler
from woodlot.training.request import Candidate, TrainingRequest
from woodlot.training.request_size import check_extent
from woodlot.training.validation import OutOfBagValidation, count_folds


def check_request(
    request: TrainingRequest, task: Task | None = None, limits: Limits = DEFAULT_LIMITS
) -> None:
    """Without a task, given here or in the request, refuse only what would suit none."""
    task = task or request.task
    check_roles(request)
    if request.refit is False and count_folds(request.validation) > 1:
        raise InputError(
            "invalid_validation",
            f"'refit' cannot be false with {request.validation.method} validation in folds, which "
            "evaluates several models; use a holdout to serve the evaluated model",
        )
    _check_metric(request, task)
    if task is not None:
        _check_task(request, task)
    drawn = list_candidates(request, limits)
    check_extent(candidate for _, candidate in drawn)
    check_extent(every_value(request, limits))
    undrawn = (("search.space", each) for each in every_value(request, limits))
    for origin, candidate in itertools.chain(drawn, undrawn):
        with within(origin):
            _check_candidate(candidate, request.target, task)
    if isinstance(request.validation, OutOfBagValidation):
        _check_out_of_bag(request)


def within(origin: str) -> AbstractContextManager[None]:
    """Name this part of the request in any refusal."""
    return prefix_errors(origin) if origin else nullcontext()


def _check_candidate(candidate: Candidate, target: str, task: Task | None) -> None:
    if candidate.resampler is not None:
        build_resampler(candidate.resampler)
        if task == "regression":
            raise InputError(
                "invalid_resampler",
                f"resampler {candidate.resampler.name!r} balances classes, but {target!r} is a "
                "regression target; leave 'resampler' out, or set 'task' to 'multiclass'",
            )
    if task is None:
        check_for_any_task(candidate.algorithm, candidate.params)
    else:
        build_learner(candidate.algorithm, candidate.params, task)


def _check_task(request: TrainingRequest, task: Task) -> None:
    for name in ("positive_class", "threshold"):
        if getattr(request, name) is not None and task != "binary":
            raise InputError(
                f"invalid_{name}",
                f"{name!r} applies to a target with two classes, but {request.target!r} is a "
                f"{task} target; leave it out",
            )
    if task == "regression" and request.calibration not in ("auto", "none"):
        message = f"'calibration' applies to classes, but {request.target!r} is a regression target"
        raise InputError("invalid_calibration", f"{message}; leave it out")


def _check_metric(request: TrainingRequest, task: Task | None) -> None:
    tasks = [task] if task else list(RANKABLE_METRICS)
    choices = list(dict.fromkeys(name for each in tasks for name in RANKABLE_METRICS[each]))
    if request.metric is not None and request.metric not in choices:
        raise InputError(
            "invalid_metric",
            f"{request.metric!r} is no metric{f' for a {task} target' if task else ''}"
            f"{did_you_mean(request.metric, choices) or '.'} The choices are {', '.join(choices)}.",
        )


def _check_out_of_bag(request: TrainingRequest) -> None:
    bagged = [name for name, entry in ALGORITHMS.items() if hasattr(entry.classifier, "oob_score")]
    if request.compares:
        problem = "cannot compare candidates, which must be scored on the same folds"
    elif request.resampler is not None:
        problem = "cannot follow a resampler, whose copies of a row would be in the bag without it"
    elif request.algorithm not in bagged:
        problem = f"needs one of the algorithms {', '.join(bagged)}, not {request.algorithm!r}"
    else:
        return
    raise InputError("invalid_validation", f"validation method 'oob' {problem}; use 'kfold'")
