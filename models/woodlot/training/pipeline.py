"""Everything that is learnt from training rows, and so is learnt again in each fold."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.tuning import Tuning, refit
from woodlot.learners.base import Learner
from woodlot.learners.meta_estimators import refuse_column_parameters
from woodlot.parameters import default_values, parameters_from_json
from woodlot.predictor import Predictor
from woodlot.resampling import Resampler
from woodlot.schema import Task
from woodlot.training.catalogue import RESAMPLERS, look_up
from woodlot.training.learners import build_learner, resolved_params
from woodlot.training.request import Candidate, ResamplerChoice
from woodlot.transforms.pca import fit_rotated


class PipelineFit(NamedTuple):
    predictor: Predictor
    tuning: Tuning | None
    """What a learner that tunes itself settled on."""
    n_members: int | None
    """How many members a forest or bagging has."""


@dataclass(frozen=True)
class Pipeline:
    candidate: Candidate
    """As it was asked for."""
    task: Task
    learner: Learner
    resampler: Resampler | None

    @classmethod
    def of(cls, candidate: Candidate, task: Task) -> Self:
        learner = build_learner(candidate.algorithm, candidate.params, task)
        resampler = build_resampler(candidate.resampler) if candidate.resampler else None
        return cls(candidate, task, learner, resampler)

    def resolved(self) -> dict[str, Any]:
        """The candidate as JSON, with every default written out."""
        fields = self.candidate.model_dump()
        fields["params"] = resolved_params(fields["algorithm"], fields["params"], self.task)
        if self.resampler is not None:
            given = fields["resampler"]["params"]
            fields["resampler"]["params"] = default_values(type(self.resampler)) | given
        return fields

    def check_data(self, data: TrainingSet) -> None:
        if self.candidate.rotation:
            refuse_column_parameters(self.learner, "'rotation'")
            if data.features.category_counts.all():
                message = "'rotation' turns numeric columns, but there are none; leave it out"
                raise InputError("invalid_rotation", message)
        self.learner._check_data(data)
        if self.resampler is not None:
            self.resampler._check_data(data)

    def fit(
        self, data: TrainingSet, context: FitContext, tunings: Sequence[Tuning] = ()
    ) -> PipelineFit:
        """With the `tunings` of earlier fits, the learner follows those and does not tune again."""
        tuning = None

        def learn(rows: TrainingSet) -> Predictor:
            nonlocal tuning
            if tunings:
                treated = self.learner._rebalanced(rows)
                model, tuning = refit(tunings, treated, self.learner._nested_context(context))
                return model
            fitted = self.learner._fit_encoded(rows, context)
            tuning = getattr(self.learner, "_tuning", None)
            return fitted

        data = data.with_mean_weight_one()
        if self.candidate.rotation:  # The axes are learnt anew, so earlier trees would not fit.
            tunings = [dataclasses.replace(each, init_model=None) for each in tunings]
        if self.resampler is not None:
            pending = functools.partial(self.resampler._resample, context=context)
            data = dataclasses.replace(data, resampler=pending)
        predictor = fit_rotated(data, learn, context) if self.candidate.rotation else learn(data)
        return PipelineFit(predictor, tuning, getattr(self.learner, "_n_members", None))

    def shifts_classes(self, data: TrainingSet) -> bool:
        """Whether it, or any learner within it, learns other class shares than the real ones."""
        if not data.n_classes:
            return False
        emphases = np.array([each._prior_shift(data) for each in self.learner._self_and_nested()])
        return self.resampler is not None or not np.allclose(emphases, emphases[:, :1], rtol=0.01)

    def class_emphasis(self, data: TrainingSet, context: FitContext) -> Floats:
        """The factor by which resampling and the learner together overstate each class."""
        treated = data if self.resampler is None else self.resampler._resample(data, context)
        totals = data.class_totals()
        growth = treated.class_totals() / np.where(totals > 0, totals, 1.0)
        return growth * self.learner._prior_shift(treated)


def build_resampler(choice: ResamplerChoice) -> Resampler:
    owner = look_up("resampler", choice.name, RESAMPLERS).resampler
    resampler = owner(**parameters_from_json(owner, choice.params))
    resampler._check_parameters()
    return resampler
