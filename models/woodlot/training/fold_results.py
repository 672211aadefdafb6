"""What the folds of a run have shown so far."""

import time
from dataclasses import dataclass, field

import numpy as np

from woodlot.base.warnings import (
    WarningItem,
)
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.evaluation import FoldRecord, LearningCurve
from woodlot.explain.importances import (
    PermutationImportances,
    permutation_importances,
    prediction_budget,
)
from woodlot.training import data_warnings
from woodlot.training.decision_rule import RawOutputs
from woodlot.training.fitting import EarlierFit, Fitted
from woodlot.training.held_out import Answers
from woodlot.training.learning_curve import learning_curve
from woodlot.training.plan import Plan
from woodlot.training.validation import Fold

_SHARE_FOR_IMPORTANCES = 0.25


@dataclass
class FoldResults:
    plan: Plan
    end: float
    """The `time.monotonic()` from which whatever the report can do without is left out."""
    latest_fold: Fold | None = None
    raw: list[RawOutputs] = field(default_factory=list)
    answers: list[Answers] = field(default_factory=list)
    records: list[FoldRecord] = field(default_factory=list)
    fits: list[EarlierFit] = field(default_factory=list)
    curves: list[LearningCurve] = field(default_factory=list)
    permutations: list[PermutationImportances | None] = field(default_factory=list)

    def add(self, fitted: Fitted, fold: Fold, training: TrainingSet, context: FitContext) -> None:
        """Measure a fold's model on its held-out rows."""
        started = time.monotonic()
        held_out = self._measured_on.take(fold.held_out_rows)
        values = fitted.predictor.predict(held_out.features.values, context.n_threads)
        seconds_per_row = (time.monotonic() - started) / max(held_out.n_rows, 1)
        self.latest_fold = fold
        self.raw.append(RawOutputs(fold.repeat, fold.number, fold.held_out_rows, values))
        self.answers.append(fitted.decision.answers(self.raw[-1]))
        self.fits.append(EarlierFit(fitted.pipeline, fitted.tuning))
        self.records.append(
            FoldRecord.of(
                training,
                repeat=fold.repeat,
                fold=fold.number,
                candidate=fitted.comparison and fitted.pipeline.candidate.model_dump(mode="json"),
            )
        )
        algorithm = fitted.pipeline.candidate.algorithm
        if curve := learning_curve(algorithm, fitted.predictor, held_out, fold.repeat, fold.number):
            self.curves.append(curve)
        if fold.repeat == 0:  # The standard errors take each row to be held out once.
            n_predictions = prediction_budget(training.n_rows)
            self._permute(fitted, held_out, n_predictions, seconds_per_row, context)

    def _permute(
        self,
        fitted: Fitted,
        held_out: TrainingSet,
        n_predictions: int,
        seconds_per_row: float,
        context: FitContext,
    ) -> None:
        columns = self.plan.schema.feature_columns
        seconds = seconds_per_row * min(held_out.n_rows * len(columns), n_predictions)
        if seconds > _SHARE_FOR_IMPORTANCES * (self.end - time.monotonic()):
            context.warn_of_time("permutation importances were left out of some or all folds")
            return
        measured = permutation_importances(
            fitted.decision.around(fitted.predictor),
            held_out,
            columns,
            n_predictions=n_predictions,
            seed=context.seed,
            n_threads=context.n_threads,
        )
        self.permutations.append(measured)

    def data_warnings(self) -> list[WarningItem]:
        """Reasons not to trust the figures."""
        data, schema = self.plan.data, self.plan.schema
        rows = np.concatenate([part.rows for part in self.answers])
        return [
            *data_warnings.leaking_columns(data, schema),
            *self._copies(),
            *data_warnings.scarce_classes(self._measured_on, rows),
        ]

    @property
    def _measured_on(self) -> TrainingSet:
        return (self.plan.outside or self.plan.rows).data

    def _copies(self) -> list[WarningItem]:
        """Only for a method that was asked for, since `auto` has dealt with those that matter."""
        if self.latest_fold is None or self.plan.outside or self.plan.is_automatic:
            return []
        *_, training, held_out = self.latest_fold
        top = data_warnings.loadable_rows(self.plan.data)
        training, held_out = training[training < top.n_rows], held_out[held_out < top.n_rows]
        return data_warnings.duplicate_rows(top, training, held_out)
