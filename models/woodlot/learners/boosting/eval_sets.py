"""`eval_set` and `eval_metric`: the rows that a fit is measured on after each round, and how."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from woodlot.base import other_libraries
from woodlot.base.arrays import Floats
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError, did_you_mean
from woodlot.evaluation.formulas import EvaluationSet
from woodlot.evaluation.metrics import METRICS, rankable_metrics
from woodlot.evaluation.scores import HeldOutScores, ValidationSummary
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.objectives.links import Link
from woodlot.schema import Task

_ERROR = "error"
"""One minus the accuracy. Reports have no such metric, but LightGBM and XGBoost do."""


class GivenSet(NamedTuple):
    """An entry of `eval_set`, as the user passed it."""

    name: str
    X: Any
    y: Any
    weights: Any
    exposure: Any
    is_training: bool


def given_sets(
    eval_set: Any, X: Any, y: Any, *, names: Any, weights: Any, exposures: Any
) -> list[GivenSet]:
    """Pair each set with its entry of the other arguments. The default names are LightGBM's."""
    is_bare = isinstance(eval_set, tuple | list) and len(eval_set) == 2 and _is_table(eval_set[0])
    pairs = [eval_set] if is_bare else [] if eval_set is None else eval_set
    if not isinstance(pairs, tuple | list) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
    ):
        raise InputError("invalid_parameter", "eval_set must be (X, y), or a list of such pairs")

    def per_set(argument: str, value: Any) -> Sequence[Any]:
        if value is None:
            return [None] * len(pairs)
        if isinstance(value, tuple | list) and len(value) == len(pairs):
            return value
        if len(pairs) == 1:
            return [value]
        message = f"{argument} must be a list with an entry for each of the {len(pairs)} sets"
        raise InputError("invalid_parameter", f"{message} in eval_set")

    sets, extras = [], [per_set("eval_sample_weight", weights), per_set("eval_exposure", exposures)]
    for index, name in enumerate(per_set("eval_names", names)):
        rows, targets = pairs[index]
        is_training = rows is X and targets is y
        name = str(name or ("training" if is_training else f"valid_{index}"))
        sets.append(GivenSet(name, rows, targets, extras[0][index], extras[1][index], is_training))
    if len({each.name for each in sets}) < len(sets):
        raise InputError("invalid_parameter", "two sets of eval_set have one name; set eval_names")
    return sets


def _is_table(value: Any) -> bool:
    """Whether this is an X, and not a pair of an X and a y."""
    if not isinstance(value, tuple | list):
        return True
    return bool(value) and np.ndim(value[0]) < 2 and not hasattr(value[0], "columns")


@dataclass(frozen=True, eq=False)
class EvalSet:
    name: str
    data: TrainingSet
    """With an exposure it holds totals."""
    is_training: bool = False

    @cached_property
    def rates(self) -> TrainingSet:
        return self.data.as_rates()


class EvalResult(NamedTuple):
    """One metric on one set. The fields are LightGBM's, so that its callbacks can read them."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool

    @property
    def metric_std_dev(self) -> None:
        return None

    def is_cv_result(self) -> bool:
        return False


class EvalMetrics:
    """Measures raw scores by the metrics of `eval_metric`, and then by the objective's own."""

    def __init__(
        self,
        eval_metric: Any,
        objective: SecondOrderObjective,
        choice: ObjectiveChoice,
        n_classes: int,
    ) -> None:
        self._objective, self._choice = objective, choice
        self._task: Task = (
            "multiclass" if n_classes > 2 else "binary" if n_classes else "regression"
        )
        is_list = isinstance(eval_metric, list | tuple)
        given = list(eval_metric) if is_list else [] if eval_metric is None else [eval_metric]
        self.stopping_index = max(0, len(given) - 1)
        """Early stopping follows the last metric that was named, as in XGBoost."""
        self._metrics = [(each, each if callable(each) else self._our_name(each)) for each in given]
        if objective.metric not in (ours for _, ours in self._metrics):
            self._metrics.append((objective.metric, objective.metric))

    def measure(self, rows: EvalSet, scores: Floats, link: Link) -> list[EvalResult]:
        """`scores` has the shape (rows, outputs)."""
        results, objective, evaluation = [], self._objective, None
        for given, ours in self._metrics:
            if callable(ours):
                results.append(_call_metric(ours, rows, link.inverse(scores)))
            elif ours == objective.metric:
                scored = link.inverse(scores) if link is not objective.link else scores
                loss = objective.mean_loss(scored.T, rows.rates.targets, rows.rates.weights)
                results.append(EvalResult(rows.name, given, objective.metric_value(loss), False))
            else:
                evaluation = evaluation or self._evaluation(rows.data, link.inverse(scores))
                metric = METRICS["accuracy" if ours == _ERROR else ours]
                if not metric.applies(evaluation.held_out):
                    message = f"eval_metric {given!r} does not apply to this objective or target"
                    raise InputError("invalid_parameter", message)
                value = float(metric.formula_for(evaluation).value(evaluation))
                maximize = ours != _ERROR and metric.direction == "maximize"
                value = 1 - value if ours == _ERROR else value
                results.append(EvalResult(rows.name, given, value, maximize))
        return results

    def _our_name(self, given: Any) -> str:
        choices = rankable_metrics(self._task) + ([] if self._task == "regression" else [_ERROR])
        name = other_libraries.our_name(str(given), other_libraries.METRICS)
        if name not in choices:
            raise InputError(
                "invalid_parameter",
                f"there is no eval_metric {given!r} for a {self._task} target"
                f"{did_you_mean(name, choices) or '.'} The choices are {', '.join(choices)}.",
            )
        return name

    def _evaluation(self, data: TrainingSet, outputs: Floats) -> EvaluationSet:
        zeros, is_binary = np.zeros(data.n_rows, np.int64), self._task == "binary"
        of_task: dict[str, Any]
        if data.n_classes:
            of_task = {
                "predicted": outputs.argmax(axis=1),
                "scores": outputs[:, data.positive_index] if is_binary else outputs,
                "classes": list(data.classes),
                "positive_index": data.positive_index if is_binary else None,
            }
        else:
            of_task = {
                "predicted": _totals(data, outputs),
                "exposure": data.exposures,
                "objective": self._choice.model_dump(),
            }
        held_out = HeldOutScores(
            row=np.arange(data.n_rows),
            repeat=zeros,
            fold=zeros,
            weight=data.weights,
            actual=data.targets,
            task=self._task,
            validation=ValidationSummary(method="holdout", rows=data.n_rows),
            **of_task,
        )
        return EvaluationSet.of(held_out)


def _totals(data: TrainingSet, outputs: Floats) -> Floats:
    return outputs[:, 0] if data.exposures is None else outputs[:, 0] * data.exposures


def _call_metric(function: Callable[..., Any], rows: EvalSet, outputs: Floats) -> EvalResult:
    """Call a user's metric as LightGBM does, with class indices and probabilities."""
    data = rows.data
    if data.n_classes:
        predicted = outputs[:, 1] if data.n_classes == 2 else outputs
    else:
        predicted = _totals(data, outputs)
    parameters = inspect.signature(function).parameters.values()
    takes_weights = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters) > 2
    result = function(data.targets, predicted, *[data.weights] * takes_weights)
    if not isinstance(result, tuple) or len(result) != 3:
        message = "a function in eval_metric must return (name, value, is_higher_better)"
        raise InputError("invalid_parameter", f"{message}, not {result!r:.60}")
    return EvalResult(rows.name, str(result[0]), float(result[1]), bool(result[2]))


class BySet(dict[str, Any]):
    """Results by set. XGBoost's `validation_0` and LightGBM's `valid_0` both find the first."""

    def __missing__(self, name: str) -> Any:
        for index, results in enumerate(self.values()):
            if name in (f"valid_{index}", f"validation_{index}"):
                return results
        raise KeyError(f"{name!r} is none of the sets {list(self)}")


class ByMetric(dict[str, Any]):
    """Results by metric, which is found by any library's name for it."""

    def __missing__(self, name: str) -> Any:
        wanted = other_libraries.our_name(name, other_libraries.METRICS)
        for key, results in self.items():
            if other_libraries.our_name(key, other_libraries.METRICS) == wanted:
                return results
        raise KeyError(f"{name!r} is none of the metrics {list(self)}; name it in eval_metric")


def history_of(rounds: Sequence[Sequence[EvalResult]]) -> BySet:
    """Each set's and metric's value after each round."""
    history = BySet()
    for results in zip(*rounds, strict=True):
        by_metric = history.setdefault(results[0].dataset_name, ByMetric())
        by_metric[results[0].metric_name] = [result.metric_value for result in results]
    return history
