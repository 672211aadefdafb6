"""`Pipeline`: one candidate's steps, which are all fitted again in each fold.

The steps are stateful encoders, PCA, the resampler and the learner. Only the learner is required.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem
from woodlot.estimator import fit_encoders
from woodlot.evaluation.splits import Split
from woodlot.learners.base import Learner
from woodlot.learners.boosting.self_tuning import SelfTuningLearner
from woodlot.learners.boosting.tuning import Tuning, refit
from woodlot.learners.meta_estimators import refuse_column_parameters
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.parameters import default_values
from woodlot.predictor import Predictor
from woodlot.resampling import Resampler
from woodlot.schema import Schema, Task
from woodlot.training.builders import build_learner, build_resampler, resolved_params
from woodlot.training.request import Candidate
from woodlot.transforms.pca import fit_rotation


class PipelineFit(NamedTuple):
    schema: Schema
    """With its encoders fitted. Pass other rows through its `transform` before predicting."""
    predictor: Predictor
    tuning: Tuning | None
    """The choices of a learner that tunes itself."""
    n_members: int | None
    """How many members a forest or bagging has."""


Transform = Callable[
    [TrainingSet, FitContext], tuple[TrainingSet, Callable[[PipelineFit], PipelineFit]]
]
"""A step that is fitted on each fold's training rows, before resampling and the learner.

It returns the transformed rows, and a function that adds what it learnt to the finished fit.
"""


@dataclass(frozen=True)
class Pipeline:
    candidate: Candidate
    """As the request gave it, without defaults."""
    task: Task
    schema: Schema
    learner: Learner
    resampler: Resampler | None
    choice: ObjectiveChoice | None = None
    """A regressor's objective, once the job has settled it."""
    reason: str = ""
    error: InputError | None = None
    """Why planning found that this candidate does not suit the table."""

    @classmethod
    def of(cls, candidate: Candidate, task: Task, schema: Schema) -> Self:
        learner = build_learner(
            candidate.algorithm,
            candidate.params,
            task,
            objective=candidate.objective,
            has_exposure=schema.exposure is not None,
        )
        choice = candidate.resampler
        resampler = build_resampler(choice.name, choice.params) if choice else None
        return cls(candidate, task, schema, learner, resampler)

    def with_objective(self, choice: ObjectiveChoice, reason: str) -> Self:
        """A copy whose learner minimises this objective on any rows."""
        learner = self.learner
        if learner._takes_any_objective:
            learner = copy.copy(learner).set_params(objective=choice)
        return dataclasses.replace(self, learner=learner, choice=choice, reason=reason)

    @property
    def level(self) -> float | None:
        """The quantile that the settled objective estimates, if it estimates one."""
        return None if self.choice is None else self.choice.level

    @property
    def objective(self) -> dict[str, Any] | None:
        """The settled objective as models and reports hold it."""
        return None if self.choice is None else self.choice.model_dump() | {"reason": self.reason}

    def resolved(self) -> dict[str, Any]:
        """The candidate as JSON, with every default written out."""
        fields = self.candidate.model_dump()
        fields["params"] = resolved_params(fields["algorithm"], fields["params"], self.task)
        if self.resampler is not None:
            given = fields["resampler"]["params"]
            fields["resampler"]["params"] = default_values(type(self.resampler)) | given
        return fields

    def check_data(self, data: TrainingSet) -> None:
        """Raise an `InputError` if a step does not suit these rows. No feature value is read."""
        if self.error is not None:
            raise InputError(self.error.code, self.error.message)
        if self.candidate.rotation:
            refuse_column_parameters(self.learner, "'rotation'")
            if data.features.category_counts.all():
                message = "'rotation' turns numeric columns, but there are none; leave it out"
                raise InputError("invalid_rotation", message)
        self.learner._check_data(data.as_rates())
        if self.resampler is not None:
            self.resampler._check_data(data)

    def fit(
        self, data: TrainingSet, context: FitContext, tunings: Sequence[Tuning] = ()
    ) -> PipelineFit:
        """Given the `tunings` of earlier fits, the learner reuses them instead of tuning again."""
        data, finishers = data.as_rates().with_mean_weight_one(), []
        for transform in self._transforms():
            data, finish = transform(data, context)
            finishers.append(finish)
        if finishers:  # Refitted transforms change the features, so old trees cannot be reused.
            tunings = [
                dataclasses.replace(tuning, init_model=None)
                for tuning in tunings
                if tuning.n_features == data.features.n_features
            ]
        if self.resampler is not None:
            pending = functools.partial(self.resampler._resample, context=context)
            data = dataclasses.replace(data, resampler=pending)
        fit = self._fit_learner(data, context, tunings)
        for finish in reversed(finishers):
            fit = finish(fit)
        return fit

    @property
    def can_tune_on_folds(self) -> bool:
        """Whether the learner tunes itself, on real rows whose features are alike in every fold."""
        has_own_limit = getattr(self.learner, "time_limit", None) is not None  # It is for one fit.
        is_plain = self.resampler is None and not self.candidate.rotation
        return self.learner._tunes_itself() and is_plain and not has_own_limit

    def tune_on_folds(
        self, data: TrainingSet, splits: Sequence[Split], context: FitContext
    ) -> list[PipelineFit]:
        """A fit for each split, all tuned at once. Empty if there is no time to encode them all."""
        assert isinstance(self.learner, SelfTuningLearner)
        schemas, folds, encoding = [], [], dataclasses.replace(context, on_progress=None)
        for index, split in enumerate(splits):
            if context.out_of_time:
                return []
            training, held = (data.take(rows).as_rates().with_mean_weight_one() for rows in split)
            schema = self.schema
            if schema.is_stateful:
                schema, features = _cached_encoders(
                    schema, training, encoding.step(index, len(splits))
                )
                training = dataclasses.replace(training, features=features)
                held = dataclasses.replace(held, features=schema.transform(held.features))
            schemas.append(schema)
            folds.append((training, held))
        tuned = zip(schemas, self.learner._tune_on_folds(folds, context), strict=True)
        return [PipelineFit(schema, model, tuning, None) for schema, (model, tuning) in tuned]

    def _transforms(self) -> list[Transform]:
        steps: list[Transform] = []
        if self.schema.is_stateful:
            steps.append(functools.partial(_fit_encoders, self.schema))
        if self.candidate.rotation:
            steps.append(_fit_pca)
        return steps

    def _fit_learner(
        self, data: TrainingSet, context: FitContext, tunings: Sequence[Tuning]
    ) -> PipelineFit:
        learner = self.learner
        if tunings:
            model, tuning = refit(
                tunings, learner._rebalanced(data), learner._nested_context(context)
            )
            return PipelineFit(self.schema, model, tuning, learner._n_members)
        predictor = learner._fit_encoded(data, context)
        return PipelineFit(self.schema, predictor, learner._tuning, learner._n_members)

    def shifts_priors(self, data: TrainingSet) -> bool:
        """Whether a resampler, or any nested learner, changes the classes' relative frequencies."""
        if not data.n_classes:
            return False
        shifts = np.array([each._prior_shift(data) for each in self.learner._self_and_nested()])
        return self.resampler is not None or not np.allclose(shifts, shifts[:, :1], rtol=0.01)

    def prior_shift(self, data: TrainingSet, context: FitContext) -> Floats:
        """The factor by which resampling and the learner together overstate each class."""
        resampled = data
        if self.resampler is not None:
            resampled = self.resampler._resample(with_encoded(self.schema, data, context), context)
        totals = data.class_totals()
        growth = resampled.class_totals() / np.where(totals > 0, totals, 1.0)
        return growth * self.learner._prior_shift(resampled)


def with_encoded(schema: Schema, data: TrainingSet, context: FitContext) -> TrainingSet:
    """The rows with the features that a pipeline trains on, in which text is scored out of fold."""
    if not schema.is_stateful:
        return data
    features = _cached_encoders(schema, data.as_rates().with_mean_weight_one(), context)[1]
    return dataclasses.replace(data, features=features)


def _cached_encoders(
    schema: Schema, data: TrainingSet, context: FitContext
) -> tuple[Schema, FeatureMatrix]:
    """The encoders are fitted once for each set of rows, however many steps need them."""

    def fit() -> tuple[Schema, FeatureMatrix, list[WarningItem]]:
        own = dataclasses.replace(context, warnings=[])
        fitted, encoded = fit_encoders(schema, data, own)
        return fitted, encoded.features, own.warnings

    fitted, features, warnings = data.features.cached("encoders", fit)
    context.warnings.extend(warnings)
    return fitted, features


def _fit_encoders(
    schema: Schema, data: TrainingSet, context: FitContext
) -> tuple[TrainingSet, Callable[[PipelineFit], PipelineFit]]:
    fitted, features = _cached_encoders(schema, data, context)
    return dataclasses.replace(data, features=features), lambda fit: fit._replace(schema=fitted)


def _fit_pca(
    data: TrainingSet, context: FitContext
) -> tuple[TrainingSet, Callable[[PipelineFit], PipelineFit]]:
    data, wrap = fit_rotation(data, context)
    return data, lambda fit: fit._replace(predictor=wrap(fit.predictor))
