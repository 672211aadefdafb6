"""What `extreme_boosting` and `auto` share as learners: constraints, and choices from the rows."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from woodlot.base.arrays import Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError, did_you_mean
from woodlot.learners.boosting.base import Booster
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.members import Fold, Member
from woodlot.learners.boosting.objective_selection import select_objective
from woodlot.learners.boosting.staged import count_rounds, staged_scores
from woodlot.learners.boosting.tuning import Tuning, TuningChoice, tune, tune_on_folds
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.objectives.links import LINKS
from woodlot.parameters import about
from woodlot.trees.ensemble import TreeEnsemble

_Direction = Annotated[int, Field(ge=-1, le=1)]


class SelfTuningLearner(Booster):
    """A learner whose trees come from `SecondOrderRun`s, and that can choose its own rounds."""

    _can_stream = True

    monotone_constraints: Annotated[
        dict[str, _Direction] | list[_Direction] | None,
        about(
            "By feature name, or as a list in the features' order: 1 if the prediction may only "
            "rise with the feature, -1 if it may only fall, and 0 for no constraint."
        ),
    ] = None

    def _check_data(self, data: TrainingSet) -> None:
        super()._check_data(data)
        self._monotone(data)

    def _check_extras(self) -> None:
        sets = self._extras.sets
        if self._tunes_itself() and sets and sets[-1].is_training:
            raise InputError(
                "invalid_parameter",
                f"{type(self).__name__} would choose its rounds on the last set of eval_set, which "
                "is the training rows; put held-out rows last",
            )

    def _parameters_about_positive_class(self) -> list[str]:
        given = self.monotone_constraints
        directions = list(given.values()) if isinstance(given, dict) else given
        return ["monotone_constraints"] if directions is not None and any(directions) else []

    def _chooses_objective(self, data: TrainingSet) -> bool:
        """Whether the objective "auto" is chosen from the rows. Otherwise it is squared error."""
        return True

    def _choose_objective(
        self, data: TrainingSet, context: FitContext
    ) -> tuple[ObjectiveChoice, str]:
        if self._given_objective().name == "auto" and self._chooses_objective(data):
            return select_objective(data, self._nested_context(context))
        return super()._choose_objective(data, context)

    def _members_for(self, data: TrainingSet, objective: SecondOrderObjective) -> dict[str, Member]:
        """The members to try on these rebalanced rows, by name."""
        raise NotImplementedError

    def _tune_on_folds(
        self, splits: Sequence[tuple[TrainingSet, TrainingSet]], context: FitContext
    ) -> list[tuple[TreeEnsemble | Blend, Tuning]]:
        """Fit a model to each pair of training and held-out rows of a job, all at once."""
        for training, _ in splits:
            self._check_data(training)
        self._warn_of_unused_parameters(context)
        folds = [Fold.of(self._rebalanced(training), held) for training, held in splits]
        objective, context = self._objective(splits[-1][0]), self._nested_context(context)
        return tune_on_folds(self._members_for, objective, folds, context)

    def _tune(self, data: TrainingSet, context: FitContext) -> TreeEnsemble | Blend:
        """Choose the rounds on the last set of `eval_set`, or else by cross-validation."""
        objective, sets = self._objective(data), self._eval_sets(data)
        metrics, held = self._eval_metrics(objective, data), sets[-1].rates if sets else None
        model, self._tuning = tune(
            self._members_for, objective, data, self._rebalanced, context, held
        )
        self.choices_: list[TuningChoice] | None = self._tuning.choices
        # Several models were grown, so the history is that of the one that they became.
        link, n_threads = LINKS[model.link], context.n_threads
        stages = [staged_scores(model, each.data.features.values, n_threads) for each in sets]
        results = [
            [r for pair in zip(sets, scores, strict=True) for r in metrics.measure(*pair, link)]
            for scores in zip(*stages, strict=True)
        ]
        self._record(max(1, count_rounds(model)), results, -1, metrics)
        return model

    def _monotone(self, data: TrainingSet) -> Integers:
        """Check `monotone_constraints`, and return each feature's constraint on the raw score.

        The raw score is the second class's log odds, so the signs flip if the first is positive.
        """
        given, n_features = self.monotone_constraints, data.features.n_features
        if isinstance(given, dict):
            for name in given:
                if name not in data.feature_names:
                    hint = did_you_mean(name, data.feature_names)
                    raise _bad_constraint(f"names {name!r}, which is not a feature{hint}")
            given = [given.get(name, 0) for name in data.feature_names] if given else None
        directions = np.zeros(n_features, np.int64) if given is None else np.array(given, np.int64)
        if len(directions) != n_features:
            raise _bad_constraint(f"has {len(directions)} entries for {n_features} features")
        if directions.any() and data.n_classes > 2:
            raise _bad_constraint("needs a binary or numeric target")
        for feature in np.flatnonzero(directions * data.features.category_counts).tolist():
            name = data.feature_names[feature]
            raise _bad_constraint(f"cannot apply to {name!r}, whose categories have no order")
        for feature, kind in enumerate(data.features.kinds):
            if directions[feature] and kind == "date":
                name = data.feature_names[feature]
                raise _bad_constraint(
                    f"cannot apply to {name!r}, as a date's month, day and weekday are features "
                    "too; send the date as a number, such as a count of days"
                )
        return directions if data.positive_index else -directions


def _bad_constraint(problem: str) -> InputError:
    return InputError("invalid_parameter", f"monotone_constraints {problem}")
