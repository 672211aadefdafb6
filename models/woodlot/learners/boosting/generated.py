"""Generated features: sums, differences, products and ratios of two important numbers.

A tree needs many splits to approximate a ratio, but only one if the ratio is a feature.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers, positions_of
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.onnx_graph import Tensor
from woodlot.learners.boosting.rounds import boost
from woodlot.learners.boosting.second_order import RANDOMISED, SecondOrderRun
from woodlot.objectives import SecondOrderObjective
from woodlot.runtime.jit import kernel


class Operation(NamedTuple):
    symbol: str
    onnx_operator: str


OPERATIONS = (
    Operation("+", "Add"),
    Operation("-", "Sub"),
    Operation("*", "Mul"),
    Operation("/", "Div"),
)
"""A formula is three integers: a position here, and two features. Archives store formulas."""

NO_FORMULAS: Integers = np.zeros((0, 3), np.int64)

_MAX_SOURCES, _MAX_FORMULAS = 8, 8
_MIN_DISTINCT_VALUES = 4
_TRIAL_ROWS, _TRIAL_TREES = 3000, 40
_TRIAL_PRESET = replace(
    RANDOMISED,
    learning_rate=0.25,
    max_depth=4,
    max_candidates=12,
    max_bins=32,
    colsample_bytree=0.3,
    reg_lambda=6,
)


def choose_formulas(
    objective: SecondOrderObjective,
    data: TrainingSet,
    importances: Floats,
    features: Integers | None,
    seed: int,
) -> Integers:
    """The formulas that a short fit on a sample finds most important, among all of the best pairs.

    A feature whose importance is NaN is left out. The fit also reads `features`, or else all.
    """
    rows = np.random.default_rng(seed).permutation(positions_of(data.weights > 0))
    sample = data.take(np.sort(rows[:_TRIAL_ROWS]))
    values, is_number = sample.features.values, data.features.category_counts == 0
    # A text's scores are out of fold in training. Formulas on them carry over badly to new rows.
    for span in data.features.text_spans:
        is_number[span] = False
    sources: list[int] = []
    for feature in np.argsort(-importances, kind="stable").tolist():
        if len(sources) == _MAX_SOURCES or not importances[feature] > 0:
            break
        if is_number[feature] and len(np.unique(values[:, feature])) >= _MIN_DISTINCT_VALUES:
            sources.append(feature)
    pairs = combinations(range(len(sources)), 2)
    formulas = np.array([(at, *pair) for pair in pairs for at in range(len(OPERATIONS))], np.int64)
    if not len(formulas):
        return NO_FORMULAS
    formulas[:, 1:] = np.take(sources, formulas[:, 1:])
    preset = replace(_TRIAL_PRESET, features=and_generated(features, sample, formulas))
    sample, context = with_generated(sample, formulas), FitContext(seed=seed)
    n_rounds = -(-_TRIAL_TREES // len(objective.base_score(sample)))
    run = SecondOrderRun(
        preset.scaled_for(sample, objective), objective, sample, None, n_rounds, context
    )
    boost([run], context)
    gains = run.model(n_rounds).importances(sample.features.n_features)[-len(formulas) :]
    best = np.argsort(-gains, kind="stable")[:_MAX_FORMULAS]
    return formulas[best[gains[best] > 0]]


def with_generated(data: TrainingSet, formulas: Integers) -> TrainingSet:
    if not len(formulas):
        return data
    counts = np.pad(data.features.category_counts, (0, len(formulas)))
    features = FeatureMatrix(append_generated(data.features.values, formulas), counts)
    return replace(data, features=features)


def and_generated(
    features: Integers | None, data: TrainingSet, formulas: Integers
) -> Integers | None:
    """The positions of some features, and then of the generated ones. None stands for all."""
    generated = data.features.n_features + np.arange(len(formulas))
    return None if features is None else np.append(features, generated)


def append_generated(values: Array, formulas: Integers) -> Array:
    """The features, followed by the generated ones. Overflow or division by zero gives NaN."""
    if not len(formulas):
        return values
    n_rows, n_features = values.shape
    columns = np.empty((n_features + len(formulas), n_rows))
    columns[:n_features] = values.T
    _generate(np.array(formulas), columns)  # A loaded array is read-only, and so another type.
    return columns.T


@kernel
def _generate(formulas: Integers, columns: Floats) -> None:
    """Fill the last columns. For one row, NumPy's calls would take longer than the trees do."""
    for index in range(len(formulas)):
        operation, result = formulas[index, 0], columns[len(columns) - len(formulas) + index]
        lefts, rights = columns[formulas[index, 1]], columns[formulas[index, 2]]
        for row in range(len(result)):
            left, right = lefts[row], rights[row]
            value = (left + right, left - right, left * right, left / right)[operation]
            result[row] = value if abs(value) < np.inf else np.nan


def append_generated_to_onnx(features: Tensor, formulas: Integers) -> Tensor:
    """`append_generated` as ONNX operators."""
    generated = [
        features.columns([left]).apply(OPERATIONS[at].onnx_operator, features.columns([right]))
        for at, left, right in formulas.tolist()
    ]
    return features.hstack(*(each.apply("IsInf").choose(np.nan, each) for each in generated))


def credit_to_sources(amounts: Floats, formulas: Integers) -> Floats:
    """Move each generated feature's amount to its two sources, in halves, along the last axis."""
    n_features = amounts.shape[-1] - len(formulas)
    credited = amounts[..., :n_features].copy()
    for index, (_, *sources) in enumerate(formulas.tolist(), n_features):
        for source in sources:
            credited[..., source] += amounts[..., index] / 2
    return credited
