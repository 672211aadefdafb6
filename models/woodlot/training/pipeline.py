"""Everything that is learnt from training rows, and so is learnt again in each fold."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.members import refuse_column_parameters
from woodlot.ensembles.rotation import fit_rotated
from woodlot.errors import InputError
from woodlot.learner import Learner
from woodlot.parameters import from_json
from woodlot.predictor import Predictor
from woodlot.resampling import Resampler
from woodlot.schema import Task
from woodlot.training.catalogue import RESAMPLERS, look_up
from woodlot.training.learners import build_learner
from woodlot.training.request import ResamplerChoice, TrainingRequest


@dataclass(frozen=True)
class Pipeline:
    learner: Learner
    resampler: Resampler | None
    rotates: bool = False

    @classmethod
    def of(cls, request: TrainingRequest, task: Task) -> Self:
        learner = build_learner(request.algorithm, request.params, task)
        resampler = build_resampler(request.resampler) if request.resampler else None
        return cls(learner, resampler, rotates=request.rotation is not None)

    def check_data(self, data: TrainingSet) -> None:
        if self.rotates:
            refuse_column_parameters(self.learner, "'rotation'")
            if data.features.category_counts.all():
                message = "'rotation' turns numeric columns, but there are none; leave it out"
                raise InputError("invalid_rotation", message)
        self.learner.check_data(data)
        if self.resampler is not None:
            self.resampler.check_data(data)

    def fit(self, data: TrainingSet, context: FitContext) -> Predictor:
        if self.resampler is not None:
            pending = functools.partial(self.resampler.resample, context=context)
            data = dataclasses.replace(data, resampler=pending)
        learn = functools.partial(self.learner.learn, context=context)
        return fit_rotated(data, learn) if self.rotates else learn(data)


def build_resampler(choice: ResamplerChoice) -> Resampler:
    owner = look_up("resampler", choice.name, RESAMPLERS).resampler
    resampler = owner(**from_json(owner, choice.params))
    resampler.check_parameters()
    return resampler
