"""Everything that is learnt from training rows, and so is learnt again in each fold."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.errors import InputError
from woodlot.learner import Learner
from woodlot.parameters import Configurable, from_json
from woodlot.predictor import Predictor
from woodlot.resampling import Resampler
from woodlot.schema import Task
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS, look_up
from woodlot.training.request import ResamplerChoice, TrainingRequest

Built = TypeVar("Built", bound=Configurable)


@dataclass(frozen=True)
class Pipeline:
    learner: Learner
    resampler: Resampler | None

    @classmethod
    def of(cls, request: TrainingRequest, task: Task) -> Self:
        learner = build_learner(request.algorithm, request.params, task)
        return cls(learner, build_resampler(request.resampler) if request.resampler else None)

    def check_data(self, data: TrainingSet) -> None:
        self.learner.check_data(data)
        if self.resampler is not None:
            self.resampler.check_data(data)

    def fit(self, data: TrainingSet, context: FitContext) -> Predictor:
        if self.resampler is not None:
            pending = functools.partial(self.resampler.resample, context=context)
            data = dataclasses.replace(data, resampler=pending)
        return self.learner.learn(data, context)


def build_learner(algorithm: str, params: Mapping[str, Any], task: Task) -> Learner:
    return _build(_learners(algorithm, params)[task], params)


def build_resampler(choice: ResamplerChoice) -> Resampler:
    return _build(look_up("resampler", choice.name, RESAMPLERS).resampler, choice.params)


def check_for_any_task(algorithm: str, params: Mapping[str, Any]) -> None:
    """Refuse a parameter that would suit neither the classifier nor the regressor."""
    owners = dict.fromkeys(_learners(algorithm, params).values())
    for name, value in params.items():
        refusals = []
        for owner in owners:
            try:
                from_json(owner, {name: value})
            except InputError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(owners):
            telling = [each for each in refusals if each.code != "unknown_parameter"] or refusals[
                :1
            ]
            messages = dict.fromkeys(refusal.message for refusal in telling)
            raise InputError(telling[0].code, "; for regression, ".join(messages))


def _learners(algorithm: str, params: Mapping[str, Any]) -> dict[Task, type[Learner]]:
    entry = look_up("algorithm", algorithm, ALGORITHMS)
    if params and not entry.takes_params:
        others = ", ".join(name for name, other in ALGORITHMS.items() if other.takes_params)
        raise InputError(
            "unknown_parameter",
            f"algorithm {algorithm!r} chooses its own settings and takes no 'params'; to set "
            f"{next(iter(params))!r}, name one of {others} as 'algorithm'",
        )
    return entry.learners


def _build(owner: type[Built], params: Mapping[str, Any]) -> Built:
    built = owner(**from_json(owner, params))
    built.check_parameters()
    return built
