"""Builds the learner that a request describes, and the learners nested in its parameters."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.learners.base import Learner
from woodlot.learners.boosting.tuning import Tuning, refit
from woodlot.learners.meta_estimators import prefix_errors, refuse_column_parameters
from woodlot.parameters import (
    default_values,
    parameter_schemas,
    parameters_from_json,
    takes_learners,
)
from woodlot.predictor import Predictor
from woodlot.resampling import Resampler
from woodlot.schema import Schema, Task
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS, look_up
from woodlot.training.request import Candidate, ResamplerChoice
from woodlot.transforms.pca import fit_rotation

MAX_DEPTH = 8

_FORM = '{"algorithm": NAME, "params": {...}}'


def build_learner(algorithm: str, params: Mapping[str, Any], task: Task, depth: int = 0) -> Learner:
    owner = _owner(algorithm, params, task)
    learner = owner(**_arguments(owner, params, task, depth))
    learner._check_parameters()
    return learner


def resolved_params(algorithm: str, params: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Valid parameters with every default written out, in nested learners too."""
    if not ALGORITHMS[algorithm].takes_params:
        return {}
    owner = _owner(algorithm, params, task)

    def resolved(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": resolved_params(name, nested, task)}

    return default_values(owner) | _with_nested(owner, params, resolved)


def check_for_any_task(algorithm: str, params: Mapping[str, Any]) -> None:
    """Refuse a parameter that would suit neither the classifier nor the regressor."""
    tasks = look_up("algorithm", algorithm, ALGORITHMS).learners
    owners = {task: _owner(algorithm, params, task) for task in tasks if task != "multiclass"}
    for name, value in params.items():
        refusals = []
        for task, owner in owners.items():
            try:
                _arguments(owner, {name: value}, task, depth=0)
            except InputError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(owners):
            telling = [each for each in refusals if each.code == "invalid_parameter"]
            messages = dict.fromkeys(refusal.message for refusal in telling or refusals[:1])
            raise InputError((telling or refusals)[0].code, "; for regression, ".join(messages))


def _owner(algorithm: str, params: Mapping[str, Any], task: Task) -> type[Learner]:
    entry = look_up("algorithm", algorithm, ALGORITHMS)
    if params and not entry.takes_params:
        others = ", ".join(name for name, other in ALGORITHMS.items() if other.takes_params)
        raise InputError(
            "unknown_parameter",
            f"algorithm {algorithm!r} chooses its own settings and takes no 'params'; to set "
            f"{next(iter(params))!r}, name one of {others} as 'algorithm'",
        )
    if task not in entry.learners:
        others = ", ".join(name for name, other in ALGORITHMS.items() if task in other.learners)
        raise InputError(
            "invalid_algorithm",
            f"algorithm {algorithm!r} only classifies, but the task is {task}; set 'task' to "
            f"'multiclass' if the target holds classes, or choose one of {others}",
        )
    return entry.learners[task]


def _arguments(owner: type, params: Mapping[str, Any], task: Task, depth: int) -> dict[str, Any]:
    def built(name: str, nested: Mapping[str, Any]) -> Learner:
        if depth == MAX_DEPTH:
            raise InputError("invalid_parameter", f"learners nest at most {MAX_DEPTH} deep")
        return build_learner(name, nested, task, depth + 1)

    return parameters_from_json(owner, _with_nested(owner, params, built))


def _with_nested(
    owner: type, params: Mapping[str, Any], convert: Callable[[str, Mapping[str, Any]], Any]
) -> dict[str, Any]:
    """The parameters, with `convert(algorithm, params)` in place of each nested learner."""

    def converted(path: str, choice: Any) -> Any:
        if not _is_choice(choice):
            raise InputError(
                "invalid_parameter",
                f"{path} must be written {_FORM}, not {choice!r}. "
                f"The names are {', '.join(ALGORITHMS)}.",
            )
        with prefix_errors(path):
            return convert(choice["algorithm"], choice.get("params") or {})

    result = dict(params)
    for name, value in params.items():
        how_many = None if value is None else takes_learners(parameter_schemas(owner).get(name, {}))
        if how_many == "one":
            result[name] = converted(name, value)
        elif how_many == "list":
            if not isinstance(value, list) or not value:
                message = f"{name} must be a list of at least one {_FORM}, not {value!r}"
                raise InputError("invalid_parameter", message)
            result[name] = [converted(f"{name}[{at}]", each) for at, each in enumerate(value)]
    return result


def _is_choice(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"algorithm", "params"}
        and isinstance(value.get("algorithm"), str)
        and isinstance(value.get("params"), dict | None)
    )


# MERGED from woodlot.training.pipeline:
# Everything that is learnt from training rows, and so is learnt again in each fold.


class PipelineFit(NamedTuple):
    schema: Schema
    """With its encoders fitted. Pass other rows through its `transform` before predicting."""
    predictor: Predictor
    tuning: Tuning | None
    """What a learner that tunes itself settled on."""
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
    """As it was asked for."""
    task: Task
    schema: Schema
    learner: Learner
    resampler: Resampler | None

    @classmethod
    def of(cls, candidate: Candidate, task: Task, schema: Schema) -> Self:
        learner = build_learner(candidate.algorithm, candidate.params, task)
        resampler = build_resampler(candidate.resampler) if candidate.resampler else None
        return cls(candidate, task, schema, learner, resampler)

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
        data, finishers = data.with_mean_weight_one(), []
        for transform in self._transforms():
            data, finish = transform(data, context)
            finishers.append(finish)
        if finishers:  # The features are learnt anew, so the trees of earlier fits do not apply.
            tunings = [dataclasses.replace(tuning, init_model=None) for tuning in tunings]
        if self.resampler is not None:
            pending = functools.partial(self.resampler._resample, context=context)
            data = dataclasses.replace(data, resampler=pending)
        fit = self._fit_learner(data, context, tunings)
        for finish in reversed(finishers):
            fit = finish(fit)
        return fit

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


def _fit_encoders(
    schema: Schema, data: TrainingSet, context: FitContext
) -> tuple[TrainingSet, Callable[[PipelineFit], PipelineFit]]:
    fitted, data = schema.fit_transform(data)
    return data, lambda fit: fit._replace(schema=fitted)


def _fit_pca(
    data: TrainingSet, context: FitContext
) -> tuple[TrainingSet, Callable[[PipelineFit], PipelineFit]]:
    data, wrap = fit_rotation(data, context)
    return data, lambda fit: fit._replace(predictor=wrap(fit.predictor))


def build_resampler(choice: ResamplerChoice) -> Resampler:
    owner = look_up("resampler", choice.name, RESAMPLERS).resampler
    resampler = owner(**parameters_from_json(owner, choice.params))
    resampler._check_parameters()
    return resampler
