"""`Blend`: the predictor of `auto`, which adds up the raw scores of trees and smooth models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.data import TrainingSet
from woodlot.base.onnx_graph import Tensor
from woodlot.learners.boosting.generated import (
    NO_FORMULAS,
    OPERATIONS,
    append_generated,
    append_generated_to_onnx,
    credit_to_sources,
)
from woodlot.objectives.links import IDENTITY, LINKS, NON_NEGATIVE
from woodlot.predictor import (
    BLOCK_CELLS,
    ChildPredictor,
    DerivedFeature,
    RawScorePredictor,
    ShapValues,
    normalised,
    require,
    require_finite,
)
from woodlot.runtime.threads import spans
from woodlot.splines.model import SplineModel
from woodlot.trees.ensemble import TreeEnsemble, floored
from woodlot.trees.format import Trees

_SAMPLE_ROWS = 500
_MAX_ROUNDING_ERROR = 0.01
"""As a fraction of the median residual."""
_MAX_LOADED_FORMULAS = 64  # Each widens every block of rows that is scored.


@dataclass(frozen=True, eq=False)
class Blend(RawScorePredictor, kind="blend"):
    """inverse_link(the sum of the parts' raw scores). The parts also read generated features."""

    boosted: TreeEnsemble | None
    splines: tuple[SplineModel, ...]
    forest: TreeEnsemble | None
    formulas: Integers
    """Those of the generated features, which follow the given ones."""
    spreads: Floats
    """How much each part varied the raw scores in training, which weights its importances."""
    link: str

    shap_method = "tree_shap"

    @classmethod
    def of(
        cls,
        *,
        boosted: TreeEnsemble | None = None,
        splines: Sequence[SplineModel] = (),
        forest: TreeEnsemble | None = None,
        formulas: Integers = NO_FORMULAS,
    ) -> Self:
        """A blend whose parts have equal spreads."""
        parts = [part for part in (boosted, *splines, forest) if part is not None]
        return cls(boosted, tuple(splines), forest, formulas, np.ones(len(parts)), parts[0].link)

    @classmethod
    def weighted(cls, blends: Sequence["Blend"], weights: Floats) -> Self:
        """The weighted sum. At most one of the blends has a forest, and at most one formulas."""
        blends = [blend.rescaled(weight) for blend, weight in zip(blends, weights, strict=True)]
        boosted = [blend.boosted for blend in blends if blend.boosted]
        return cls.of(
            boosted=_interleaved(boosted) if boosted else None,
            splines=[model for blend in blends for model in blend.splines],
            forest=next((blend.forest for blend in blends if blend.forest), None),
            formulas=max((blend.formulas for blend in blends), key=len),
        )

    def continued(self, more: TreeEnsemble) -> Self:
        """With later rounds, which were boosted from this blend's raw scores."""
        if self.boosted is None:
            return replace(self, boosted=more, spreads=np.append(self.spreads.mean(), self.spreads))
        return replace(self, boosted=self.boosted.continued(more))

    def simplified(self, data: TrainingSet) -> "TreeEnsemble | Blend":
        """The plain ensemble if there is nothing else, or the blend with its spreads measured."""
        if self.boosted and len(self.parts) == 1 and not len(self.formulas):
            return replace(self.boosted, link=self.link)
        values = append_generated(_sample_of(data).features.values, self.formulas)
        deviations = [_mean_deviation(part.raw_scores(values)) for part in self.parts]
        return replace(self, spreads=np.array(deviations))

    @property
    def parts(self) -> list[RawScorePredictor]:
        return [part for part in (self.boosted, *self.splines, self.forest) if part is not None]

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return LINKS[self.link].predictions(self.raw_scores(values, n_threads), n_threads)

    def _raw_scores(self, values: Array, n_threads: int) -> Floats:
        first, *others = self.parts
        if not others and not len(self.formulas):
            return first.raw_scores(values, n_threads)
        block_rows = 1 + BLOCK_CELLS // values.shape[1]
        if values.shape[0] > block_rows:
            blocks = spans(values.shape[0], block_rows)
            return np.concatenate([self._raw_scores(values[rows], n_threads) for rows in blocks])
        dense = values if isinstance(values, np.ndarray) else values.toarray()
        extended = append_generated(dense, self.formulas)
        scores = first.raw_scores(extended, n_threads)
        for part in others:
            scores += part.raw_scores(extended, n_threads)
        return scores

    def rescaled(self, factor: float, shift: float = 0.0) -> Self:
        shifts = iter([shift] + [0.0] * len(self.parts))  # Only the first part is shifted.
        return replace(
            self,
            boosted=self.boosted and self.boosted.rescaled(factor, next(shifts)),
            splines=tuple(model.rescaled(factor, next(shifts)) for model in self.splines),
            forest=self.forest and self.forest.rescaled(factor, next(shifts)),
        )

    def in_fixed_point(self) -> Self:
        return replace(self, boosted=self.boosted and self.boosted.in_fixed_point())

    def tolerates_fixed_point(self, data: TrainingSet) -> bool:
        """Whether rounding the leaves would add little to the model's errors on `data`.

        It adds much where one effect on the target is a million times the noise. On a log scale or
        for log odds, leaves are never that large.
        """
        if self.link != IDENTITY.name:
            return True
        sample = _sample_of(data)
        exact, rounded = (
            each.raw_scores(sample.features.values)[:, 0] for each in (self, self.in_fixed_point())
        )
        residual = np.median(np.abs(sample.targets - exact))
        return bool(np.abs(rounded - exact).mean() <= _MAX_ROUNDING_ERROR * residual)

    def importances(self, n_features: int) -> Floats:
        by_part = [part.importances(n_features + len(self.formulas)) for part in self.parts]
        totals = (normalised(self.spreads)[:, None] * by_part).sum(axis=0)
        return normalised(credit_to_sources(totals, self.formulas))

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        generated = [
            DerivedFeature(OPERATIONS[at].symbol, tuple(sources), is_operator=True)
            for at, *sources in self.formulas.tolist()
        ]
        features: list[int | DerivedFeature] = [*range(n_features), *generated]
        return [
            ChildPredictor(part, features, "forest" if part is self.forest else None)
            for part in self.parts
        ]

    def shap_values(
        self, values: Array, features: Integers, score_weights: Floats, n_threads: int
    ) -> tuple[ShapValues, Integers]:
        extended = append_generated(values, self.formulas)
        positions = np.arange(extended.shape[1])
        baseline, contributions, scores = 0.0, np.zeros(extended.shape), np.zeros(len(values))
        for part in self.parts:
            own, explained = part.shap_values(extended, positions, score_weights, n_threads)
            baseline, scores = baseline + own.baseline, scores + own.outputs
            contributions[:, explained] += own.contributions
        result = ShapValues(baseline, credit_to_sources(contributions, self.formulas), scores)
        return floored(result) if self.link == NON_NEGATIVE.name else result, features

    @property
    def shap_cost(self) -> int:
        return sum(part.shap_cost for part in self.parts)

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        return LINKS[self.link].inverse_to_onnx(self.raw_scores_to_onnx(features, category_counts))

    def raw_scores_to_onnx(self, features: Tensor, category_counts: Integers) -> Tensor:
        features = append_generated_to_onnx(features, self.formulas)
        counts = np.pad(category_counts, (0, len(self.formulas)))
        first, *others = (part.raw_scores_to_onnx(features, counts) for part in self.parts)
        return sum(others, start=first)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        formulas, limits = self.formulas, [len(OPERATIONS), *[len(category_counts)] * 2]
        require(
            formulas.dtype == np.int64
            and formulas.shape[1:] == (3,)
            and len(formulas) <= _MAX_LOADED_FORMULAS
            and ((formulas >= 0) & (formulas < limits)).all(),
            "a generated feature is invalid",
        )
        # A floor at zero applies to the sum, so the parts have none.
        link = IDENTITY.name if self.link == NON_NEGATIVE.name else self.link
        require(
            self.parts
            and all(part.link == link for part in self.parts)
            and link in LINKS
            and LINKS[link].is_for_classes == (n_outputs > 1)
            and (link != "logistic" or n_outputs == 2),
            "the link does not fit the task",
        )
        require_finite(self.spreads, len(self.parts))
        require((self.spreads >= 0).all(), "an importance is negative")
        for part in self.parts:
            part.check(np.pad(category_counts, (0, len(formulas))), n_outputs)


def _interleaved(models: Sequence[TreeEnsemble]) -> TreeEnsemble:
    """The sum of boosted models, ordered so that any prefix is the whole at an earlier stage."""
    if len({model.trees.values.shape[1] for model in models}) > 1:
        # Members that were tuned on tables of different sizes can differ in their kind of leaf.
        models = [model.with_tree_per_class() for model in models]
    parts = [model.trees for model in models]
    trees_per_round = len(models[0].base) // parts[0].values.shape[1]
    stages = [np.arange(len(trees)) // trees_per_round / len(trees) for trees in parts]
    trees = Trees.concatenate(parts).take(np.argsort(np.concatenate(stages), kind="stable"))
    return replace(models[0], trees=trees, base=np.sum([model.base for model in models], axis=0))


def _sample_of(data: TrainingSet) -> TrainingSet:
    rows = np.flatnonzero(data.weights)
    return data.take(rows[:: 1 + len(rows) // _SAMPLE_ROWS]).in_memory()


def _mean_deviation(scores: Floats) -> float:
    return float(np.abs(scores - scores.mean(axis=0)).mean())
