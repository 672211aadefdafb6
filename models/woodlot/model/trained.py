"""`TrainedModel`: what training produces, the archive stores and the service runs.

It joins a predictor to its input schema, its target and its decision threshold. It is internal;
library users get `woodlot.Model`, a thin wrapper.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import FeatureMatrix
from woodlot.base.errors import InputError
from woodlot.explain.contributions import Explainer, check_background
from woodlot.explain.effects import PartialDependence, column_index, partial_dependence
from woodlot.explain.importances import PermutationImportances, split_importances
from woodlot.explain.results import Cells, ExplainedRows
from woodlot.explain.tree_view import TreeMember, TreeView, tree_members_of, view_tree
from woodlot.explain.words import (
    EXPLANATIONS_PER_TEXT,
    ExplainedScore,
    read_texts,
    share_among_words,
)
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.tuning import TuningChoice
from woodlot.monitoring.reference import Reference
from woodlot.predictor import Predictor, require
from woodlot.schema import Label, Schema, Target
from woodlot.schema.labels import probability_column
from woodlot.transforms.calibration import Calibrated, calibrate_and_decide, split_calibration
from woodlot.transforms.conformal import Conformal


class ScoredRows(NamedTuple):
    """A model's predictions for some rows."""

    predictions: list[Label]
    probabilities: Floats | None = None
    """Rows by classes; None for regression."""
    scores: Floats | None = None
    """The positive class's probability; binary models only."""
    threshold: float | None = None
    rates: Floats | None = None
    """With an exposure, the predictions per unit of it. `predictions` are then totals."""
    lower: Floats | None = None
    upper: Floats | None = None
    """The bounds of a prediction interval, in the units of `predictions`, if one was asked for."""

    @property
    def outputs(self) -> Floats:
        """The scores of a binary model, the probabilities of a multiclass one, or else the rates.

        Without an exposure, a regression's rates are its predictions.
        """
        given = (self.scores, self.probabilities, self.rates, self.predictions)
        return np.asarray(next(each for each in given if each is not None), np.float64)

    @classmethod
    def concatenate(cls, parts: Sequence["ScoredRows"]) -> "ScoredRows":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays()
        }
        predictions = [label for part in parts for label in part.predictions]
        return cls(predictions, threshold=parts[0].threshold, **arrays)

    def take(self, rows: slice) -> "ScoredRows":
        predictions, probabilities, scores, threshold, rates, lower, upper = self
        return ScoredRows(
            predictions[rows],
            None if probabilities is None else probabilities[rows],
            None if scores is None else scores[rows],
            threshold,
            None if rates is None else rates[rows],
            None if lower is None else lower[rows],
            None if upper is None else upper[rows],
        )

    def _arrays(self) -> dict[str, Floats]:
        named = self._asdict().items()
        return {name: each for name, each in named if isinstance(each, np.ndarray)}


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """A predictor, with all that is needed to go from input columns to labels and explanations."""

    schema: Schema
    target: Target
    predictor: Predictor
    threshold: float | None = None
    """A row is positive at or above this score. Without one, the most probable class wins."""
    cost_sensitive: bool = False
    """If true, that class is picked before calibration, which would undo the class costs."""
    request: dict[str, Any] = field(default_factory=dict)
    """The resolved training request, as JSON. Empty for an estimator that was saved."""
    choices: list[TuningChoice] | None = None
    """The candidates that a self-tuning learner tried, and which of them it kept."""
    permutation: PermutationImportances | None = None
    """Permutation importances, measured on the rows that validation held out."""
    background: Floats | None = None
    """Synthetic background rows. Only a model with no exact explanation has them."""
    training_hashes: Integers | None = None
    """A hash of each training row, to detect overlap with test data. None for very large tables."""
    dependence: PartialDependence | None = None
    """None for a model from release 0.1.0, and for an estimator that was saved."""
    objective: dict[str, Any] | None = None
    """The `name` and `params` of the loss that a regressor minimised, and the `reason` for it."""
    conformal: Conformal | None = None
    """The calibration of a regression's prediction intervals, if it had held-out rows."""
    reference: Reference | None = None
    """What drift is measured from. None for release 0.1.0's models, and for a saved estimator."""

    def check(self) -> None:
        """Reject a loaded model whose parts do not fit together."""
        category_counts = self.schema.category_counts
        self.predictor.check(category_counts, max(1, len(self.target.classes)))
        if self.permutation is not None:
            self.permutation.check(len(self.schema.columns))
        if self.dependence is not None:
            self.dependence.check(self.schema, max(1, len(self.target.classes)))
        if self.conformal is not None:
            require(self.target.task == "regression", "only a regression has intervals")
            self.conformal.check(category_counts)
        if self.reference is not None:
            n_scores = len(self.target.classes) if self.target.task == "multiclass" else 1
            self.reference.check(self.schema, n_scores)
        if self.background is not None:
            check_background(self.background, category_counts)
        if (hashes := self.training_hashes) is not None:
            require(
                hashes.dtype == np.int64 and hashes.ndim == 1 and hashes.size > 0,
                "its training row hashes are invalid",
            )
        for predictor, features, _ in self._tree_members:
            nodes = predictor.trees.nodes
            with_categories = np.unique(nodes["feature"][nodes["n_listed"] > 0])
            require(
                all(features[index].column.categories for index in with_categories),
                "a split lists categories of a column that has none",
            )

    def score(
        self,
        features: FeatureMatrix,
        *,
        threshold: float | None = None,
        interval: float | None = None,
        n_threads: int = 1,
    ) -> ScoredRows:
        """Predict labels and probabilities, at the model's own threshold unless one is given.

        `interval` is the coverage of the prediction intervals to add, such as 0.9.
        """
        positive = self.target.positive_index
        if threshold is not None and positive is None:
            message = f"a threshold needs a binary model, and this one is {self.target.task}"
            raise InputError("threshold_not_applicable", message)
        self.check_interval(interval)
        threshold = self.threshold if threshold is None else threshold
        outputs, predicted = self.predict_encoded(features.values, threshold, n_threads)
        if self.target.task == "regression":
            exposures, lower, upper = features.exposures, None, None
            if self.conformal and interval:
                lower, upper = self.conformal.bounds(
                    features.values, predicted, exposures, interval, n_threads
                )
            if self.schema.exposure is None:
                return ScoredRows(predicted.tolist(), lower=lower, upper=upper)
            assert exposures is not None, "the rows were not encoded by this schema"
            totals = (predicted * exposures).tolist()
            return ScoredRows(totals, rates=predicted, lower=lower, upper=upper)
        classes, scores = self.target.classes, None if positive is None else outputs[:, positive]
        labels = [classes[index] for index in predicted.tolist()]
        return ScoredRows(labels, outputs, scores, threshold)

    def check_interval(self, coverage: float | None) -> None:
        """Refuse a coverage that the model cannot give intervals for."""
        if coverage is None:
            return
        if self.target.task != "regression":
            message = f"an interval needs a regression model, and this one is {self.target.task}"
            raise InputError("interval_not_applicable", message)
        if self.conformal is None:
            raise InputError(
                "interval_not_calibrated",
                "intervals are calibrated on held-out rows, and this model has none, as it is a "
                "saved estimator or comes from another library or release 0.1.0; train it again "
                "in the service",
            )
        self.conformal.check_coverage(coverage)

    def predict_encoded(
        self, values: Array, threshold: float | None, n_threads: int
    ) -> tuple[Floats, Array]:
        """The calibrated outputs, and each row's predicted class index, value or rate."""
        uncalibrated, calibrator = split_calibration(self.predictor)
        raw = uncalibrated.predict(values, n_threads)
        positive = self.target.positive_index
        return calibrate_and_decide(
            raw, calibrator, positive, threshold, cost_sensitive=self.cost_sensitive
        )

    @cached_property
    def decision_rule(self) -> Literal["threshold", "highest_probability", "class_costs"] | None:
        """How probabilities become a label. None for regression."""
        if not self.target.classes:
            return None
        if self.threshold is not None:
            return "threshold"
        if self.cost_sensitive and isinstance(self.predictor, Calibrated):
            return "class_costs"
        return "highest_probability"

    def validation_column(self, method: Literal["group", "time"]) -> str | None:
        """The column that held-out rows were chosen by, if validation used this method."""
        validation = self.request.get("validation", {})
        return validation.get("column") if validation.get("method") == method else None

    def result_columns(self, scored: ScoredRows) -> dict[str, list[Label] | Floats]:
        """The predictions as the named columns of a result table."""
        columns: dict[str, list[Label] | Floats] = {"prediction": scored.predictions}
        if scored.probabilities is not None:
            names = map(probability_column, self.target.classes)
            columns |= zip(names, scored.probabilities.T, strict=True)
        amounts = {"rate": scored.rates, "lower": scored.lower, "upper": scored.upper}
        return columns | {name: values for name, values in amounts.items() if values is not None}

    def importances(self) -> dict[str, float]:
        """Each input column's importance, largest first."""
        return self._ranked(self._column_importances())

    def _column_importances(self) -> Array:
        columns = self.schema.feature_columns
        return np.bincount(columns, self.predictor.importances(len(columns)))

    def importance_kinds(self) -> dict[str, Any]:
        """The `impurity`, `gain` and `permutation` importances; None where one does not apply."""
        kinds: dict[str, Any] = dict.fromkeys(["impurity", "gain", "permutation"])
        # A blend's trees fit only what its smooth models leave, so their gains alone would mislead.
        is_blend = isinstance(split_calibration(self.predictor)[0], Blend)
        shares = self._column_importances() if is_blend else None
        if split_based := split_importances(self._tree_members, len(self.schema.columns), shares):
            kinds["impurity"], kinds["gain"] = map(self._ranked, split_based)
        if measured := self.permutation:
            errors = self._ranked(measured.standard_errors)
            columns = {
                name: {"drop": drop, "standard_error": errors[name]}
                for name, drop in self._ranked(measured.drops).items()
            }
            kinds["permutation"] = {"rows": measured.n_rows, "columns": columns}
        return kinds

    def has_effects(self, column: str) -> bool:
        """Whether the model holds this feature's partial dependence."""
        index = column_index(self.schema, column)
        return self.dependence is not None and bool(self.dependence.sizes[index])

    def effects(self, column: str) -> dict[str, Any]:
        """A feature's partial dependence, as `{column, values, means}`.

        A multiclass model has a list of means for each value, in the order of `classes`. With an
        exposure the means are expected totals, and `rates` are per unit of exposure.
        """
        index = column_index(self.schema, column)
        if self.dependence is None:
            raise InputError("no_effects", "the model holds no partial dependence")
        return self.dependence.curve(self.schema, self.target, index)

    def effects_on(
        self, column: str, features: FeatureMatrix, weights: Floats, n_threads: int = 1
    ) -> dict[str, Any]:
        """What `effects` returns, but computed now and on these rows."""
        schema, index = self.schema, column_index(self.schema, column)
        context = FitContext(n_threads)
        if not features.n_rows:
            raise InputError("no_effects", "there are no rows to compute partial dependence from")
        dependence = partial_dependence(
            self.predictor, schema, features, weights, features.exposures, context, only={index}
        )
        return dependence.curve(schema, self.target, index)

    @property
    def n_trees(self) -> int:
        return sum(len(member.predictor.trees) for member in self._tree_members)

    @property
    def depth(self) -> int:
        """The maximum depth of any tree."""
        depths = (int(member.predictor.trees.depths().max()) for member in self._tree_members)
        return max(depths, default=0)

    def tree(self, number: int, *, depth: int | None = None) -> TreeView:
        """A view of one tree, down to `depth`. Trees are numbered from 0 across all members."""
        return view_tree(self._tree_members, self.target, number, depth)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.predictor, self.schema.feature_columns, len(self.target.classes))

    def explain(
        self,
        values: Array,
        cells: Cells | None = None,
        *,
        background: Floats | None = None,
        n_threads: int = 1,
    ) -> ExplainedRows:
        """Explain each row's value, or its score for the positive or else the predicted class.

        Given the rows' `cells`, the text columns' contributions are shared out among their words.
        """
        classes, explainer, names = self.target.classes, self.explainer, self.schema.names
        outputs = np.full(len(values), self.target.positive_index or 0)
        if self.target.task == "multiclass":
            outputs = self.predict_encoded(values, None, n_threads)[1]
        background = self.background if background is None else background
        baselines, totals = np.empty((2, len(values)))
        contributions = np.empty((len(values), len(names)))
        texts = {} if cells is None else read_texts(self.schema, cells)
        words = {name: np.empty(len(values), object) for name in texts}
        for output in np.unique(outputs).tolist():
            rows = np.flatnonzero(outputs == output)
            score = ExplainedScore(explainer, output, background, n_threads)
            baselines[rows], contributions[rows], totals[rows] = score.shap_values(values[rows])
            for name, column in texts.items():
                words[name][rows] = share_among_words(
                    score, self.schema, name, column[rows], values[rows], contributions[rows]
                )
        labels = [classes[output] if classes else None for output in outputs.tolist()]
        by_row = {name: found.tolist() for name, found in words.items()}
        method, scale = explainer.method, explainer.scale
        return ExplainedRows(names, method, scale, labels, baselines, contributions, totals, by_row)

    def explanations_per_row(self, *, words: bool) -> int:
        """The work of `explain` for one row, in explanations without words."""
        return 1 + words * EXPLANATIONS_PER_TEXT * len(self.schema.text_names)

    @cached_property
    def _tree_members(self) -> list[TreeMember]:
        return tree_members_of(self.predictor, self.schema, self.target.classes)

    def _ranked(self, by_column: Array) -> dict[str, float]:
        """One value per input column as a mapping by name, largest first."""
        order = np.argsort(-by_column, kind="stable")
        names = self.schema.names
        return dict(zip([names[index] for index in order], by_column[order].tolist(), strict=True))
