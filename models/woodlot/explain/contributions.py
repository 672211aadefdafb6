"""Splits a row's score into a baseline and a contribution from each input column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy.stats import rankdata

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    warn,
)
from woodlot.objectives.links import LINKS
from woodlot.predictor import (
    BLOCK_CELLS,
    AdditivePredictor,
    Predictor,
    ShapValues,
    require,
)
from woodlot.runtime.threads import run_all, spans
from woodlot.schema import Label
from woodlot.transforms.calibration import split_calibration

Method = Literal["tree_shap", "linear", "tree_shap_and_linear", "sampled"]


def _list_scales(schema: dict[str, Any]) -> None:
    link_scales = [link.scale for link in LINKS.values()]
    schema["enum"] = list(dict.fromkeys(["value", "probability", *link_scales]))


Scale = Annotated[str, Field(json_schema_extra=_list_scales)]
"""What a score is: a probability, or the `scale` of the model's link."""

_CELLS_PER_VISIT = 10

SAMPLED_WARNING = warn(
    "sampled_explanation",
    "this model is not a sum of trees or terms, so its explanations are estimates against made-up "
    "typical rows; each still adds up to its output",
)


@dataclass(frozen=True)
class Explanation:
    """For one row: `baseline` and the `contributions` add up to `output`."""

    label: Label | None
    """The class that is explained; None for regression."""
    method: Method
    scale: Scale
    baseline: float
    contributions: dict[str, float]
    """By input column, the largest in size first."""
    output: float
    """The score on `scale`, before any calibration."""


class Explainer:
    """Explains one predictor, exactly where it is additive on some scale."""

    def __init__(
        self, predictor: Predictor, feature_columns: Sequence[int], n_classes: int
    ) -> None:
        self._predictor = split_calibration(predictor)[0]
        self._owners, self._n_classes = np.asarray(feature_columns), n_classes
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
        """Roughly the work of explaining one row, in visits to a tree node."""
        if not self._terms:  # Each walk writes a row for each column, at a far lower cost a cell.
            return 2 * BACKGROUND_ROWS * len(self._owners) ** 2 // _CELLS_PER_VISIT
        return sum(term.predictor.shap_cost for term in self._terms)

    def decompose(
        self, values: Array, output: int, background: Floats | None, n_threads: int
    ) -> ShapValues:
        """Explain the score of one class, or with `output` 0 the predicted value."""
        if not self._terms:
            if background is None:
                raise InputError(
                    "background_needed",
                    "this model has no exact explanation, and holds no typical rows to estimate "
                    "one against; pass some of its training rows as `background`",
                )
            return ShapValues(
                *sampled_contributions(
                    self._predictor, values, output, background, self._owners, n_threads
                )
            )
        baseline, outputs = 0.0, np.zeros(len(values))
        by_column = np.zeros((len(values), self._owners.max() + 1))
        for model, weight, features in self._terms:
            signs = self._signs(model, output)
            part, explained = model.shap_values(values[:, features], features, signs, n_threads)
            owners = self._owners[explained]
            baseline, outputs = baseline + weight * part.baseline, outputs + weight * part.outputs
            np.add.at(by_column.T, owners, weight * part.contributions.T)
        return ShapValues(baseline, by_column, outputs)

    def _signs(self, model: AdditivePredictor, output: int) -> Floats:
        """The factor of each of a model's raw scores in the score that is explained."""
        if model.link == "logistic":
            return np.array([1.0 if output else -1.0])
        chosen: Floats = np.eye(max(1, self._n_classes))[output]
        return 2 * chosen - 1 if self.scale == "log_odds" else chosen


def background_for(
    predictor: Predictor, data: TrainingSet, feature_columns: Sequence[int]
) -> Floats | None:
    """What a model must store to be explained. One with exact explanations needs nothing."""
    is_exact = Explainer(predictor, feature_columns, data.n_classes).method != "sampled"
    return None if is_exact else make_background(data.features, feature_columns, data.weights)


# MERGED from woodlot.explain.sampled:
# Estimated Shapley values, for a model that is not a sum of its parts.
#
# From each background row, the columns are switched to the explained row's values one at a time,
# and
# each is credited with the change in the output. The changes add up to the whole difference however
# few orders are tried. Each order is also walked backwards, which makes the estimate exact for
# interactions of two columns. Every row gets the same orders, so none depends on its batch.


BACKGROUND_ROWS = 32
_MOST_STORED_ROWS = 128  # Each adds to the work of every explanation.
_ROWS_STUDIED = 2000


def make_background(
    features: FeatureMatrix, feature_columns: Sequence[int], weights: Floats | None = None
) -> Floats:
    """Rows that resemble these without being any of them, so that a model can be handed out.

    Each column holds its own evenly spaced quantiles. They are dealt out in the order of random
    blends of all rows' ranks, which keeps the columns' correlations (a Gaussian copula).
    """
    random, owners = np.random.default_rng(0), np.asarray(feature_columns)
    shares = None if weights is None else weights / weights.sum()
    values = features.values[random.choice(features.n_rows, _ROWS_STUDIED, p=shares)]
    blends = random.normal(size=(BACKGROUND_ROWS, _ROWS_STUDIED))
    quantiles = ((np.arange(BACKGROUND_ROWS) + 0.5) / BACKGROUND_ROWS * _ROWS_STUDIED).astype(int)
    background = np.empty((BACKGROUND_ROWS, len(owners)))
    for column in np.unique(owners):
        parts = np.flatnonzero(owners == column)
        ranks = rankdata(np.nan_to_num(values[:, parts[0]], nan=np.inf))
        places = (blends * (ranks - ranks.mean())).sum(axis=1).argsort(kind="stable")
        sources = ranks.argsort(kind="stable")[quantiles]
        background[np.ix_(places, parts)] = values[np.ix_(sources, parts)]
    return background


def check_background(background: Floats, category_counts: Integers) -> None:
    require(
        background.dtype == np.float64
        and background.shape[1:] == (len(category_counts),)
        and 0 < len(background) <= _MOST_STORED_ROWS
        and not np.isinf(background).any(),
        "the background rows do not fit their features",
    )
    codes, counts = np.nan_to_num(background), category_counts
    is_category = (codes >= 0) & (codes < counts) & (codes == np.floor(codes))
    require((is_category | (counts == 0)).all(), "a background row holds an unknown category")


def sampled_contributions(
    predictor: Predictor,
    values: Array,
    output: int,
    background: Floats,
    owners: Integers,
    n_threads: int,
) -> tuple[float, Floats, Floats]:
    """The baseline, the contributions (rows by input columns), and each row's output."""
    n_columns, random = int(owners.max()) + 1, np.random.default_rng(0)
    forwards = np.array([random.permutation(n_columns) for _ in background])
    # For each walk, the step at which each column is switched.
    turns = np.concatenate([forwards, n_columns - 1 - forwards])
    origins = np.concatenate([background, background])
    firsts = predictor.predict(origins, n_threads)[:, output]
    lasts = predictor.predict(values, n_threads)[:, output]
    walks, steps = np.indices((len(turns), n_columns - 1)).reshape(2, -1)

    def explain_row(row: int) -> Floats:
        along = np.empty((len(turns), n_columns + 1))
        along[:, 0], along[:, -1] = firsts, lasts[row]
        for block in spans(len(walks), 1 + BLOCK_CELLS // len(owners)):
            walk, step = walks[block], steps[block]
            mixed = np.where(turns[:, owners][walk] <= step[:, None], values[row], origins[walk])
            along[walk, step + 1] = predictor.predict(mixed)[:, output]
        credits: Floats = np.take_along_axis(np.diff(along), turns, axis=1).mean(axis=0)
        return credits

    contributions = np.array(run_all(explain_row, range(len(values)), n_threads))
    return float(firsts.mean()), contributions, lasts
