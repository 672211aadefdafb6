"""Per-row explanations: Shapley values for the input columns.

A model that is a sum of trees and linear terms (see `Predictor.additive_terms`) is explained
exactly, on the scale of its raw scores. Any other model is explained on the scale of its outputs,
by sampling permutations against background rows. Both ignore calibration. Features that come from
one input column, such as a date's parts, are credited to that column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import Field
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import warn
from woodlot.objectives.links import LINKS
from woodlot.predictor import BLOCK_CELLS, AdditivePredictor, Predictor, ShapValues, require
from woodlot.runtime.threads import run_all, spans
from woodlot.schema import Label
from woodlot.transforms.calibration import split_calibration
from woodlot.trees.simd import LANES

Method = Literal["tree_shap", "linear", "tree_shap_and_linear", "sampled"]


def _list_scales(schema: dict[str, Any]) -> None:
    link_scales = [link.scale for link in LINKS.values()]
    schema["enum"] = list(dict.fromkeys(["value", "probability", *link_scales]))


Scale = Annotated[str, Field(json_schema_extra=_list_scales)]
"""What a score is: a probability, or the `scale` of the model's link."""

BACKGROUND_ROWS = 32
_MAX_BACKGROUND_ROWS = 128  # In a loaded model. Each row adds to the cost of every explanation.
_SOURCE_ROWS = 2000
_VISITS_PER_TASK, _MIN_ROWS_PER_TASK = 150_000_000, 32
_MIN_VISITS_PER_ROW = 7500  # The work around the trees, for a small model.

SAMPLED_WARNING = warn(
    "sampled_explanation",
    "this model is not a sum of trees or linear terms, so its explanations are estimates against "
    "synthetic background rows; each still adds up to its output",
)


class Word(TypedDict):
    word: str
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """For one row: `baseline` and the `contributions` add up to `output`."""

    label: Label | None
    """The class that is explained; None for regression."""
    method: Method
    scale: Scale
    baseline: float
    contributions: dict[str, float]
    """By input column, in descending order of absolute value."""
    output: float
    """The score on `scale`, before any calibration. With an exposure it is about the rate."""
    words: dict[str, list[Word]] | None = None
    """For each text column, the `{word, contribution}` that mattered most. None without text."""

    @property
    def factors(self) -> dict[str, float] | None:
        """On the log scale, what each column multiplies the prediction by. Otherwise None."""
        if self.scale != "log_value":
            return None
        return {name: float(np.exp(amount)) for name, amount in self.contributions.items()}


class Explainer:
    """Computes one predictor's Shapley values, exactly if it is additive and else by sampling.

    `feature_columns` gives the input column of each feature.
    """

    def __init__(
        self, predictor: Predictor, feature_columns: Sequence[int], n_classes: int
    ) -> None:
        self._predictor = split_calibration(predictor)[0]
        self._feature_columns, self._n_classes = np.asarray(feature_columns), n_classes
        self._terms = self._predictor.additive_terms(np.arange(len(feature_columns)), 1.0)

    @property
    def method(self) -> Method:
        if not self._terms:
            return "sampled"
        methods = {term.predictor.shap_method for term in self._terms}
        return methods.pop() if len(methods) == 1 else "tree_shap_and_linear"

    @property
    def scale(self) -> Scale:
        link = self._terms[0].predictor.link if self._terms else "identity"
        if link == "identity" and self._n_classes:
            return "probability"
        # With two classes, the difference of two softmax scores is explained: the log odds.
        return "log_odds" if self._n_classes == 2 else LINKS[link].scale

    @property
    def cost_per_row(self) -> int:
        """The approximate work of explaining one row of a batch, in visits to a tree node."""
        # Each path builds one whole row per column, and writing a cell costs about one visit.
        if not self._terms:
            return 2 * BACKGROUND_ROWS * len(self._feature_columns) ** 2
        return sum(term.predictor.shap_cost for term in self._terms)

    def cost(self, n_rows: int) -> int:
        """The work of explaining these rows. TreeSHAP takes as long for a part-filled block."""
        return self.cost_per_row * (math.ceil(n_rows / LANES) * LANES if self._terms else n_rows)

    @property
    def rows_per_task(self) -> int:
        """As many rows as one thread explains in at most about a second."""
        if not self._terms:  # `cost_per_row` leaves out the predictions, whose cost is unknown.
            return _MIN_ROWS_PER_TASK
        return max(
            _MIN_ROWS_PER_TASK, _VISITS_PER_TASK // max(_MIN_VISITS_PER_ROW, self.cost_per_row)
        )

    def shap_values(
        self, values: Array, output: int, background: Floats | None, n_threads: int
    ) -> ShapValues:
        """Explain the score of the class with index `output`, which is 0 for regression."""
        if not self._terms:
            if background is None:
                raise InputError(
                    "background_needed",
                    "this model has no exact explanation, and holds no background rows to "
                    "estimate one; pass some of its training rows as `background`",
                )
            return _sampled_shap_values(
                self._predictor, values, output, background, self._feature_columns, n_threads
            )
        baseline, outputs = 0.0, np.zeros(len(values))
        by_column = np.zeros((len(values), self._feature_columns.max() + 1))
        for predictor, weight, features in self._terms:
            score_weights = self._score_weights(predictor, output)
            part, explained = predictor.shap_values(
                values[:, features], features, score_weights, n_threads
            )
            columns = self._feature_columns[explained]
            baseline, outputs = baseline + weight * part.baseline, outputs + weight * part.outputs
            np.add.at(by_column.T, columns, weight * part.contributions.T)
        return ShapValues(baseline, by_column, outputs)

    def outputs(self, values: Array, output: int, n_threads: int) -> Floats:
        """The score that is explained, from predictions alone. Softmax scores are centred."""
        predicted = self._predictor.predict(values, n_threads)
        if self.scale in ("value", "probability"):
            return predicted[:, output]
        logs: Floats = np.log(predicted.clip(np.finfo(np.float64).tiny))
        if not self._n_classes:
            return logs[:, 0]
        centred: Floats = logs[:, output] - logs.mean(axis=1)
        return 2 * centred if self._n_classes == 2 else centred

    def _score_weights(self, predictor: AdditivePredictor, output: int) -> Floats:
        """The weights that combine a predictor's raw scores into the score that is explained."""
        if predictor.link == "logistic":
            return np.array([1.0 if output else -1.0])
        one_hot: Floats = np.eye(max(1, self._n_classes))[output]
        is_difference = predictor.link == "softmax" and self._n_classes == 2
        return 2 * one_hot - 1 if is_difference else one_hot


def background_for(
    predictor: Predictor, data: TrainingSet, feature_columns: Sequence[int]
) -> Floats | None:
    """The background rows to store with a model, or None if it is explained exactly."""
    is_exact = Explainer(predictor, feature_columns, data.n_classes).method != "sampled"
    return None if is_exact else make_background(data.features, feature_columns, data.weights)


def make_background(
    features: FeatureMatrix, feature_columns: Sequence[int], weights: Floats | None = None
) -> Floats:
    """Synthetic rows that resemble the training rows, so that a shared model holds no real row.

    Each column holds its own evenly spaced quantiles. They are arranged by random projections of
    the real rows' ranks, which preserves the correlations between columns (a Gaussian copula).
    """
    rng, column_of = np.random.default_rng(0), np.asarray(feature_columns)
    probabilities = None if weights is None else weights / weights.sum()
    values = features.values[rng.choice(features.n_rows, _SOURCE_ROWS, p=probabilities)]
    projections = rng.normal(size=(BACKGROUND_ROWS, _SOURCE_ROWS))
    quantiles = ((np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * _SOURCE_ROWS).astype(int)
    background = np.empty((BACKGROUND_ROWS, len(column_of)))
    for column in np.unique(column_of):
        parts = np.flatnonzero(column_of == column)
        ranks = rankdata(np.nan_to_num(values[:, parts[0]], nan=np.inf))
        order = (projections * (ranks - ranks.mean())).sum(axis=1).argsort(kind="stable")
        sources = ranks.argsort(kind="stable")[quantiles]
        background[np.ix_(order, parts)] = values[np.ix_(sources, parts)]
    return background


def check_background(background: Floats, category_counts: Integers) -> None:
    """Reject loaded background rows that do not fit the model's features."""
    require(
        background.dtype == np.float64
        and background.shape[1:] == (len(category_counts),)
        and 0 < len(background) <= _MAX_BACKGROUND_ROWS
        and not np.isinf(background).any(),
        "the background rows do not fit their features",
    )
    codes, counts = np.nan_to_num(background), category_counts
    is_category = (codes >= 0) & (codes < counts) & (codes == np.floor(codes))
    require((is_category | (counts == 0)).all(), "a background row holds an unknown category")


def _sampled_shap_values(
    predictor: Predictor,
    values: Array,
    output: int,
    background: Floats,
    column_of: Integers,
    n_threads: int,
) -> ShapValues:
    """Estimate Shapley values from one random permutation of the columns per background row.

    A path starts at a background row and switches its columns, one at a time, to the explained
    row's values. Each column is credited with the change in output, so the credits always sum to
    the whole difference. Each permutation is also used in reverse (antithetic sampling), which
    makes the estimate exact for pairwise interactions. Every row gets the same permutations, so its
    result does not depend on its batch.
    """
    n_columns, rng = int(column_of.max()) + 1, np.random.default_rng(0)
    permutations = np.array([rng.permutation(n_columns) for _ in background])
    # For each path, the step at which each column is switched.
    switch_steps = np.concatenate([permutations, n_columns - 1 - permutations])
    starts = np.concatenate([background, background])
    start_outputs = predictor.predict(starts, n_threads)[:, output]
    row_outputs = predictor.predict(values, n_threads)[:, output]
    all_paths, all_steps = np.indices((len(switch_steps), n_columns - 1)).reshape(2, -1)

    def explain_row(row: int) -> Floats:
        path_outputs = np.empty((len(switch_steps), n_columns + 1))
        path_outputs[:, 0], path_outputs[:, -1] = start_outputs, row_outputs[row]
        for block in spans(len(all_paths), 1 + BLOCK_CELLS // len(column_of)):
            path, step = all_paths[block], all_steps[block]
            mixed = np.where(
                switch_steps[:, column_of][path] <= step[:, None], values[row], starts[path]
            )
            path_outputs[path, step + 1] = predictor.predict(mixed)[:, output]
        changes = np.take_along_axis(np.diff(path_outputs), switch_steps, axis=1)
        return np.asarray(changes.mean(axis=0))

    contributions = np.array(run_all(explain_row, range(len(values)), n_threads))
    return ShapValues(float(start_outputs.mean()), contributions, row_outputs)
