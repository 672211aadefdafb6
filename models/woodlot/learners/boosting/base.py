"""What the three gradient boosters share: the `fit` that users of LightGBM and XGBoost expect.

Only a library user can pass `eval_set`, `callbacks` or `init_model`. They wait in `_extras` while
the fit runs, and in the service or in a nested learner that is empty.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.estimator import encode_features, with_exposures, with_targets
from woodlot.learners.base import Learner, Regressor
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.callbacks import Callback, WatchedRun, checked_callbacks
from woodlot.learners.boosting.eval_sets import (
    ByMetric,
    BySet,
    EvalMetrics,
    EvalResult,
    EvalSet,
    GivenSet,
    given_sets,
    history_of,
)
from woodlot.learners.boosting.init_model import InitModel
from woodlot.learners.boosting.rounds import TreeRun, boost, with_class_balance_of
from woodlot.learners.boosting.staged import (
    BoostedClassifier,
    count_rounds,
    raw_scores,
    staged_outputs,
)
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.trees.ensemble import TreeEnsemble


@dataclass(frozen=True)
class FitExtras:
    sets: Sequence[GivenSet] = ()
    eval_metric: Any = None
    callbacks: Sequence[Callback] = ()
    init: InitModel | None = None


class Booster(Learner):
    """A learner that adds trees round by round to lower an objective."""

    _rebalances_itself = True
    _adds_rounds = True
    _has_tree_per_class = True
    _takes_any_objective = True

    _extras = FitExtras()

    def predict_raw(self, X: Any) -> Floats:
        """The scores before the link: log odds, a score for each class, or a value or its log."""
        return raw_scores(self, X)

    def evals_result(self) -> BySet:
        """XGBoost's name for `evals_result_`."""
        check_is_fitted(self, "_predictor")
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """XGBoost's name for `best_iteration_`."""
        return self.best_iteration_

    @property
    def best_score(self) -> float:
        """As in XGBoost, the last metric named, on the last set, at `best_iteration_`."""
        if not self.best_score_:
            raise AttributeError("best_score needs a fit with eval_set")
        return self._best_score

    def _fit_with(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        exposure: Any,
        *,
        sets: list[GivenSet],
        eval_metric: Any,
        callbacks: Any,
        init_model: Any,
        verbose: Any,
    ) -> Self:
        # Model files are built on the learners, so that module cannot be imported before this one.
        from woodlot.model.estimator_support import as_init_model

        if eval_metric is not None and not sets:
            raise InputError("invalid_parameter", "eval_metric needs an eval_set to measure")
        init = None if init_model is None else as_init_model(init_model)
        if init is not None:
            init.check_exposure(exposure is not None)
        callbacks = checked_callbacks(callbacks)
        if verbose is None and callbacks:  # They often print, which would break the bar's line.
            verbose = False
        self._extras = FitExtras(sets, eval_metric, callbacks, init)
        try:
            self._check_extras()
            return self._fit(X, y, sample_weight, exposure, verbose)
        finally:
            del self._extras

    def _check_extras(self) -> None:
        """Refuse the arguments of `fit` that this learner cannot honour."""

    def _inactive_parameters(self) -> dict[str, str]:
        inactive = hasattr(self, "validation_fraction") and self._extras.sets
        return {"validation_fraction": "no eval_set"} if inactive else {}

    def _encode_training_rows(self, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        if self._extras.init is None:
            return super()._encode_training_rows(X, y, sample_weight)
        return self._extras.init.encode(self, X, y, sample_weight)

    def _eval_sets(self, training: TrainingSet) -> list[EvalSet]:
        """`eval_set`, encoded as the training rows were."""
        sets, init = [], self._extras.init
        for index, given in enumerate(self._extras.sets):
            try:
                features = encode_features(self, given.X)
                features = init.with_missing_as_nan(features) if init else features
                data = with_targets(self, features, given.y, given.weights)
                self._settled_objective().check_targets(data.targets)
                if (given.exposure is not None) != getattr(self, "_has_exposure", False):
                    message = "pass both exposure and eval_exposure, or neither"
                    raise InputError("invalid_exposure", message)
                data = data if given.exposure is None else with_exposures(data, given.exposure)
            except ValueError as error:
                code = getattr(error, "code", "invalid_parameter")
                raise InputError(code, f"eval_set[{index}]: {error}") from None
            data = replace(data, positive_index=training.positive_index)
            sets.append(EvalSet(given.name, data, given.is_training))
        return sets

    def _eval_metrics(self, objective: SecondOrderObjective, data: TrainingSet) -> EvalMetrics:
        choice = self._settled_objective()
        return EvalMetrics(self._extras.eval_metric, objective, choice, data.n_classes)

    def _init_predictor(self, objective: SecondOrderObjective) -> TreeEnsemble | Blend | None:
        if (init := self._extras.init) is None:
            return None
        init.check_link(objective)
        return init.predictor

    def _finish_run(
        self,
        run: TreeRun,
        data: TrainingSet,
        sets: list[EvalSet],
        context: FitContext,
        patience: int | None,
        tol: float = 0.0,
    ) -> TreeEnsemble | Blend:
        """Boost to the end, and record the fitted attributes.

        Early stopping follows the rows that the run has held out, or else the last of `sets`.
        """
        extras, objective, init = self._extras, run.objective, self._extras.init
        first_round = count_rounds(init.predictor) if init else 0
        metrics, results = self._eval_metrics(objective, data), []
        if sets or extras.callbacks:
            watched = WatchedRun(
                run,
                sets,
                metrics,
                objective.link,
                list(extras.callbacks),
                self,
                first_round=first_round,
                stops_early=patience is not None and bool(extras.sets),
                n_threads=context.n_threads,
            )
            n_rounds, losses = boost([watched], context, patience, tol)
            if losses and np.isnan(losses).all():
                message = f"the metric is undefined on eval_set[{len(sets) - 1}], so it cannot stop"
                raise InputError("invalid_parameter", f"{message} the fit; it may need other rows")
            n_rounds, results = watched.rounds_to_keep or n_rounds, watched.results
        else:
            n_rounds, losses = boost([run], context, patience, tol)
        self._record(first_round + n_rounds, results, n_rounds - 1, metrics)
        self.validation_losses_ = np.array(losses)
        model = run.model(n_rounds)
        return init.continued(model, data) if init else model

    def _record(
        self, n_rounds: int, results: list[list[EvalResult]], best: int, metrics: EvalMetrics
    ) -> None:
        """`results` has an entry for each round of this fit, and the model ends with `best`."""
        self.n_estimators_, self.best_iteration_ = n_rounds, n_rounds - 1
        self.evals_result_, self.best_score_ = history_of(results), BySet()
        for name, by_metric in self.evals_result_.items():
            self.best_score_[name] = ByMetric({key: by_metric[key][best] for key in by_metric})
        if self.best_score_:
            last_set = results[best][-1].dataset_name
            of_last_set = [each for each in results[best] if each.dataset_name == last_set]
            self._best_score = of_last_set[metrics.stopping_index].metric_value

    def _watched_sets(self, data: TrainingSet, held_out: TrainingSet | None) -> list[EvalSet]:
        """`eval_set`. Without one, callbacks get results on the rows that early stopping holds."""
        if held_out is not None and self._extras.callbacks and held_out.weights.any():
            return [EvalSet("valid_0", with_class_balance_of(data, held_out))]
        return self._eval_sets(data)


class BoosterClassifier(BoostedClassifier, Booster):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_names: Any = None,
        eval_metric: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fit on an array or a data frame. Missing values and categories need no preprocessing.

        `eval_set` is a list of `(X, y)`, which are measured after each round. Early stopping
        follows the last, and `evals_result_` has the history. `callbacks` are called after each
        round, as in LightGBM. `init_model` is an estimator, a `Model` or a path to add rounds to.
        """
        sets = given_sets(
            eval_set, X, y, names=eval_names, weights=eval_sample_weight, exposures=None
        )
        return self._fit_with(
            X,
            y,
            sample_weight,
            None,
            sets=sets,
            eval_metric=eval_metric,
            callbacks=callbacks,
            init_model=init_model,
            verbose=verbose,
        )

    def _choose_positive_index(self, data: TrainingSet) -> int:
        init = self._extras.init
        if init and init.target.positive_index is not None and self.positive_class is None:
            return init.target.positive_index
        return super()._choose_positive_index(data)


class BoosterRegressor(Regressor, Booster):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        eval_set: Any = None,
        eval_sample_weight: Any = None,
        eval_exposure: Any = None,
        eval_names: Any = None,
        eval_metric: Any = None,
        callbacks: Any = None,
        init_model: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fit on an array or a data frame. `objective_` then says what was minimised, and why.

        `exposure` is an amount for each row, such as years insured, to which `y` is proportional.
        `eval_set` is a list of `(X, y)`, which are measured after each round. Early stopping
        follows the last, and `evals_result_` has the history. `callbacks` are called after each
        round, as in LightGBM. `init_model` is an estimator, a `Model` or a path to add rounds to.
        """
        sets = given_sets(
            eval_set, X, y, names=eval_names, weights=eval_sample_weight, exposures=eval_exposure
        )
        return self._fit_with(
            X,
            y,
            sample_weight,
            exposure,
            sets=sets,
            eval_metric=eval_metric,
            callbacks=callbacks,
            init_model=init_model,
            verbose=verbose,
        )

    def staged_predict(self, X: Any, *, exposure: Any = None) -> Iterator[Floats]:
        """The predictions after each round. `exposure` is as for `predict`."""
        return (self._as_totals(stage[:, 0], exposure) for stage in staged_outputs(self, X))

    def _choose_objective(
        self, data: TrainingSet, context: FitContext
    ) -> tuple[ObjectiveChoice, str]:
        if (init := self._extras.init) and self._given_objective().name == "auto":
            return init.objective_choice(), "It is that of the model that was continued."
        return super()._choose_objective(data, context)
