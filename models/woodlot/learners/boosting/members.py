"""How a member of a blend is cross-validated and refitted, and the member that is boosted.

A `Member` is a model's settings. Cross-validation fills in those that come from the rows, such as
the number of rounds, and the refit on all rows then uses them.

If the folds `are_reported`, their scores go into a job's report. Each fold then gets its own
settings, which are chosen on the other folds' validation rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.generated import (
    NO_FORMULAS,
    and_generated,
    choose_formulas,
    with_generated,
)
from woodlot.learners.boosting.rounds import (
    BoostingRun,
    best_rounds_on_other_folds,
    boost,
    with_class_balance_of,
)
from woodlot.learners.boosting.second_order import Preset, SecondOrderRun
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.threads import run_all, serial_libraries
from woodlot.splines.fitting import SplineRun
from woodlot.splines.model import SplineModel

MAX_ROUNDS = 1500
PATIENCE = 25
ROUNDS_WITHOUT_TRIALS = 100
FEWER_FOLDS = "boosting chose its rounds on fewer folds"

_SPLINE_PATIENCE = 2
_MIN_REFIT_ROUNDS = 200


class Fold(NamedTuple):
    training: TrainingSet
    """Rebalanced."""
    validation: TrainingSet
    """Real rows, weighted to the class balance of `training`."""

    @classmethod
    def of(cls, training: TrainingSet, validation: TrainingSet) -> Self:
        return cls(training, with_class_balance_of(training, validation))


@dataclass(frozen=True, eq=False)
class Trial:
    """A member with its tuned settings."""

    member: "Member"
    models: Sequence[Blend] = ()
    """One for each fold, or after the refit one for all rows. The last goes into the blend."""
    loss: float | None = None
    """The validation loss, as a value of the objective's metric."""
    additive_loss: float | None = None
    """That of the additive model that boosting started from, if it started from one."""
    fold_members: Sequence["Member"] = ()
    """The settings of each fold's model."""

    def of_fold(self, index: int) -> "Trial":
        return Trial(self.fold_members[index], [self.models[index]], self.loss)


class Size(NamedTuple):
    n_estimators: int
    learning_rate: float
    max_depth: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Member(ABC):
    is_optional: bool = False
    """True if it slows fitting and prediction, so that it must show a clear gain."""
    max_features: int | None = None
    """If set, its trees split only on this many of the features with the highest `importances`."""
    importances: Floats | None = None
    """Those of the earlier members, if it uses them. Cross-validation sets them."""

    @property
    def screened_features(self) -> Integers | None:
        """The features that its trees may split on, in ascending order. None stands for all."""
        if self.max_features is None or self.importances is None:
            return None
        n_kept = np.clip(np.count_nonzero(self.importances), 1, self.max_features)
        return np.sort(np.argsort(-self.importances, kind="stable")[:n_kept])

    def for_each_fold(self, earlier: Sequence[Trial], folds: Sequence[Fold]) -> list[Self]:
        """With the importances of each fold's own models, which never saw its validation rows."""
        plain = [t for t in earlier if isinstance(t.member, BoostedMember) and t.member.is_plain]
        members = []
        for index, (training, _) in enumerate(folds):
            each = [
                trial.models[index].importances(training.features.n_features) for trial in plain
            ]
            members.append(replace(self, importances=np.mean(each, axis=0)))
        return members

    @abstractmethod
    def cross_validate(
        self,
        objective: SecondOrderObjective,
        folds: Sequence[Fold],
        earlier: Sequence[Trial],
        context: FitContext,
        are_reported: bool,
    ) -> Trial:
        """Fit each fold. Unless they `are_reported`, the first ones may be left out for time."""

    @abstractmethod
    def refit(
        self,
        objective: SecondOrderObjective,
        data: TrainingSet,
        rounds_factor: float | None,
        context: FitContext,
    ) -> Trial:
        """Fit with the tuned settings. With no `rounds_factor`, the number of rounds stays."""

    @abstractmethod
    def averaged(self, members: Sequence[Self], weights: Floats) -> Self:
        """The mean of this member's settings over the outer folds. It is itself one of them."""

    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    def path_length(self) -> float:
        """Rounds times learning rate. Fits with equal products are about equally regularised."""
        return self.size.n_estimators * self.size.learning_rate


@dataclass(frozen=True, eq=False)
class BoostedMember(Member):
    """Boosted trees, which may start from a smooth model or read generated features.

    Both leave out the features that have a monotone constraint, so the constraints hold.
    """

    preset: Preset
    start: Literal["constant", "additive", "kernel"] = "constant"
    generates_features: bool = False

    # Cross-validation sets these.
    n_rounds: int = ROUNDS_WITHOUT_TRIALS
    n_start_rounds: int = 1
    formulas: Integers = field(default_factory=NO_FORMULAS.copy)

    @property
    def size(self) -> Size:
        max_depth = int(self.preset.max_depth or 0) or None
        return Size(self.n_rounds, float(self.preset.learning_rate), max_depth)

    @property
    def is_plain(self) -> bool:
        """Whether it is only trees on the given features, whose importances later members use."""
        return self.start == "constant" and not self.generates_features

    def cross_validate(
        self,
        objective: SecondOrderObjective,
        folds: Sequence[Fold],
        earlier: Sequence[Trial],
        context: FitContext,
        are_reported: bool,
    ) -> Trial:
        members = [self] * len(folds)
        starts: Sequence[SplineModel | None] = [None] * len(folds)
        if self.max_features or not self.is_plain:
            folds = [Fold(training.in_memory(), held.in_memory()) for training, held in folds]
            members = self.for_each_fold(earlier, folds)
        if self.generates_features:

            def formulas_of(at: int) -> Integers:
                own, training = members[at], folds[at].training
                importances, features = own._free_importances, own.screened_features
                return choose_formulas(objective, training, importances, features, context.seed)

            if are_reported:  # One fold's training rows are the other folds' validation rows.
                chosen = run_all(formulas_of, range(len(folds)), context.n_threads)
            else:
                chosen = [formulas_of(-1)] * len(folds)
            members = [replace(each, formulas=f) for each, f in zip(members, chosen, strict=True)]
        if self.start != "constant":
            importances = [each._free_importances for each in members]
            rounds, starts = self._fit_starts(objective, folds, importances, context, are_reported)
            pairs = zip(members, rounds, strict=True)
            members = [replace(each, n_start_rounds=n_rounds) for each, n_rounds in pairs]

        n_threads = max(1, context.n_threads // len(folds))

        def prepare(at: int) -> SecondOrderRun:
            own = replace(context, seed=context.seed + at, n_threads=n_threads)
            return members[at]._run(objective, *folds[at], starts[at], MAX_ROUNDS, own)

        if are_reported:
            runs = run_all(prepare, range(len(folds)), context.n_threads)
        else:  # Binning may take half of the time.
            in_time = context.step(0, 2).until_deadline(reversed(range(len(folds))), FEWER_FOLDS)
            runs = list(map(prepare, in_time))[::-1]
        rounds, loss = _boost_folds(runs, context, PATIENCE, are_reported)
        kept = range(-len(runs), 0)
        members = [replace(members[at], n_rounds=rounds[at]) for at in kept]
        return Trial(
            replace(members[-1], importances=mean_importances(members)),
            [members[at]._model(runs[at], rounds[at], starts[at]) for at in kept],
            finite_metric(objective, loss),
            _validation_loss(objective, starts, folds) if self.start == "additive" else None,
            members,
        )

    def refit(
        self,
        objective: SecondOrderObjective,
        data: TrainingSet,
        rounds_factor: float | None,
        context: FitContext,
    ) -> Trial:
        member = self if rounds_factor is None else self._with_more_rounds(rounds_factor)
        start = None
        if self.importances is not None:
            data = data.in_memory()
            if self.start != "constant":
                whole = [(data, None)]
                _, [start] = self._fit_starts(objective, whole, [self._free_importances], context)
        run = member._run(objective, data, None, start, member.n_rounds, context)
        n_rounds, _ = boost([run], context)
        return Trial(replace(member, n_rounds=n_rounds), [self._model(run, n_rounds, start)])

    def averaged(self, members: Sequence[Self], weights: Floats) -> Self:
        preset = max((each.preset for each in members), key=lambda preset: preset.learning_rate)
        path_length = np.average([each.path_length for each in members], weights=weights)
        n_rounds = max(1, round(path_length / preset.learning_rate))
        if not preset.has_fixed_rate:
            preset = replace(preset, learning_rate=path_length / n_rounds)
        n_start_rounds = np.average([each.n_start_rounds for each in members], weights=weights)
        return replace(
            members[int(weights.argmax())],
            preset=preset,
            n_rounds=n_rounds,
            n_start_rounds=round(n_start_rounds),
            importances=mean_importances(members),
        )

    @property
    def _free_importances(self) -> Floats:
        """What the smooth model and the formulas go by: NaN for a constrained feature."""
        assert self.importances is not None
        is_constrained = False if self.preset.monotone is None else self.preset.monotone != 0
        return np.where(is_constrained, np.nan, self.importances)

    def _fit_starts(
        self,
        objective: SecondOrderObjective,
        folds: Sequence[tuple[TrainingSet, TrainingSet | None]],
        importances: Sequence[Floats],
        context: FitContext,
        are_reported: bool = False,
    ) -> tuple[list[int], Sequence[SplineModel | None]]:
        """Each fold's number of rounds, and its smooth model."""

        def prepare(index: int) -> SplineRun:
            (training, validation), seed = folds[index], context.seed + index
            has_kernels = self.start == "kernel"
            run = SplineRun(objective, training, validation, importances[index], has_kernels, seed)
            if validation is None:
                run.max_rounds = self.n_start_rounds
            return run

        with serial_libraries():
            runs = run_all(prepare, range(len(folds)), context.n_threads)
            if not all(run.has_terms for run in runs):
                return [1] * len(folds), [None] * len(folds)
            context = replace(context, on_progress=None)
            rounds, _ = _boost_folds(runs, context, _SPLINE_PATIENCE, are_reported)
            return rounds, [run.model(n) for run, n in zip(runs, rounds, strict=True)]

    def _run(
        self,
        objective: SecondOrderObjective,
        data: TrainingSet,
        validation: TrainingSet | None,
        start: SplineModel | None,
        max_rounds: int,
        context: FitContext,
    ) -> SecondOrderRun:
        features = and_generated(self.screened_features, data, self.formulas)
        preset, data = replace(self.preset, features=features), with_generated(data, self.formulas)
        validation = validation and with_generated(validation, self.formulas)
        if preset.monotone is not None:
            preset = replace(preset, monotone=np.pad(preset.monotone, (0, len(self.formulas))))
        return SecondOrderRun(preset, objective, data, validation, max_rounds, context, start)

    def _model(self, run: SecondOrderRun, n_rounds: int, start: SplineModel | None) -> Blend:
        splines = [start] if start else []
        return Blend.of(boosted=run.model(n_rounds), splines=splines, formulas=self.formulas)

    def _with_more_rounds(self, factor: float) -> Self:
        """A short fit also gets more and smaller steps, which average out its random sampling."""
        n_rounds, preset = math.ceil(factor * self.n_rounds), self.preset
        if n_rounds < _MIN_REFIT_ROUNDS and not preset.has_fixed_rate:
            rate = preset.learning_rate * n_rounds / _MIN_REFIT_ROUNDS
            n_rounds, preset = _MIN_REFIT_ROUNDS, replace(preset, learning_rate=rate)
        return replace(self, preset=preset, n_rounds=n_rounds)


def _boost_folds(
    runs: Sequence[BoostingRun], context: FitContext, patience: int, are_reported: bool
) -> tuple[list[int], float]:
    """Each fold's number of rounds, and the least mean validation loss, if there is one."""
    n_rounds, losses = boost(runs, context, patience)
    loss = losses[n_rounds - 1] if losses else math.nan
    if are_reported:
        return best_rounds_on_other_folds(runs, len(losses)), loss
    return [n_rounds] * len(runs), loss


def mean_importances(members: Sequence[Member]) -> Floats | None:
    importances = [each.importances for each in members if each.importances is not None]
    return np.mean(importances, axis=0) if importances else None


def out_of_fold(
    models: Sequence[Blend], folds: Sequence[Fold], n_threads: int
) -> tuple[Floats, Floats, Floats]:
    """The raw scores (outputs by rows), targets and weights of all folds' validation rows."""
    parts = [fold.validation for fold in folds]

    def score(index: int) -> Floats:
        return models[index].raw_scores(parts[index].features.values)

    return (
        np.ascontiguousarray(np.concatenate(run_all(score, range(len(parts)), n_threads)).T),
        np.concatenate([part.targets for part in parts], dtype=np.float64),
        np.concatenate([part.weights for part in parts]),
    )


def rows_of_other_folds(folds: Sequence[Fold]) -> list[Integers]:
    """For each fold, the positions of the other folds' rows in the results of `out_of_fold`."""
    fold_of_row = np.repeat(np.arange(len(folds)), [fold.validation.n_rows for fold in folds])
    return [np.flatnonzero(fold_of_row != index) for index in range(len(folds))]


def _validation_loss(
    objective: SecondOrderObjective, models: Sequence[SplineModel | None], folds: Sequence[Fold]
) -> float | None:
    losses = [
        objective.mean_loss(model.raw_scores(held.features.values).T, held.targets, held.weights)
        for model, (_, held) in zip(models, folds, strict=True)
        if model
    ]
    return finite_metric(objective, float(np.mean(losses))) if losses else None


def finite_metric(objective: SecondOrderObjective, mean_loss: float) -> float | None:
    value = objective.metric_value(mean_loss)
    return value if math.isfinite(value) else None
