"""What the folds of a run have shown so far."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np

from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.errors import Notice
from woodlot.evaluation import FoldRecord, LearningCurve
from woodlot.explain.permutation import (
    PermutationImportances,
    affordable_predictions,
    permutation_importances,
)
from woodlot.training import data_warnings
from woodlot.training.decision_rule import RawOutputs
from woodlot.training.fitting import Fitted
from woodlot.training.held_out import Answers
from woodlot.training.learning_curve import learning_curve
from woodlot.training.pipeline import Pipeline
from woodlot.training.plan import Plan
from woodlot.training.validation import Fold


@dataclass
class FoldResults:
    plan: Plan
    latest_fold: Fold | None = None
    raw: list[RawOutputs] = field(default_factory=list)
    answers: list[Answers] = field(default_factory=list)
    records: list[FoldRecord] = field(default_factory=list)
    winners: list[Pipeline] = field(default_factory=list)
    curves: list[LearningCurve] = field(default_factory=list)
    permutations: list[PermutationImportances | None] = field(default_factory=list)

    def add(self, fitted: Fitted, fold: Fold, training: TrainingSet, context: FitContext) -> None:
        """Measure a fold's model on its held-out rows."""
        held_out = self._measured_on.take(fold.held_out_rows)
        values = fitted.predictor.predict(held_out.features.values, context.n_threads)
        self.latest_fold = fold
        self.raw.append(RawOutputs(fold.repeat, fold.number, fold.held_out_rows, values))
        self.answers.append(fitted.decision.answers(self.raw[-1]))
        self.winners.append(fitted.pipeline)
        self.records.append(
            FoldRecord.of(
                training,
                repeat=fold.repeat,
                fold=fold.number,
                threshold=fitted.decision.cut_off,
                candidate=fitted.comparison and fitted.pipeline.candidate.model_dump(mode="json"),
            )
        )
        algorithm = fitted.pipeline.candidate.algorithm
        if curve := learning_curve(algorithm, fitted.predictor, held_out, fold.repeat, fold.number):
            self.curves.append(curve)
        if fold.repeat == 0:  # The standard errors take each row to be held out once.
            measured = permutation_importances(
                fitted.decision.around(fitted.predictor),
                held_out,
                self.plan.schema.feature_columns,
                n_predictions=affordable_predictions(training.n_rows),
                seed=context.seed,
                n_threads=context.n_threads,
            )
            self.permutations.append(measured)

    def data_notices(self) -> list[Notice]:
        """Reasons not to trust the figures."""
        data, schema = self.plan.data, self.plan.schema
        rows = np.concatenate([part.rows for part in self.answers])
        top = data_warnings.loadable_rows(data)
        return [
            *data_warnings.leaking_columns(data, schema),
            *data_warnings.identifier_columns(top, schema),
            *self._copies(top),
            *data_warnings.scarce_classes(self._measured_on, rows),
        ]

    @property
    def _measured_on(self) -> TrainingSet:
        return (self.plan.outside or self.plan.rows).data

    def _copies(self, data: TrainingSet) -> list[Notice]:
        if self.latest_fold is None:
            return []
        *_, training, held_out = self.latest_fold
        training = training[training < data.n_rows]
        if self.plan.outside is None:
            held_out = held_out[held_out < data.n_rows]
        else:
            data, held_out = _joined(data, self.plan.outside.data), held_out + data.n_rows
        if not (len(training) and len(held_out)):
            return []
        return data_warnings.duplicate_rows(data, training, held_out)


def _joined(first: TrainingSet, second: TrainingSet) -> TrainingSet:
    values = np.vstack([first.features.values, second.features.values])
    return dataclasses.replace(
        first,
        features=dataclasses.replace(first.features, values=values),
        targets=np.append(first.targets, second.targets),
        weights=np.append(first.weights, second.weights),
    )
