"""Probability calibration, and the step from probabilities to a predicted class.

A calibrator maps a classifier's outputs to probabilities that match the real class frequencies.
With two classes every calibrator is strictly increasing, so the ranking of rows is unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import isotonic_regression, minimize
from scipy.special import expit, log_softmax, softmax

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.onnx_graph import Tensor
from woodlot.predictor import ChildPredictor, Predictor, require
from woodlot.runtime.threads import serial_libraries

_FLOORS = (1e-9, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
"""The candidates for `SigmoidCalibrator.floor`. The one with the lowest log loss is kept."""
_TINY = 1e-300
_MIN_SPREAD = 0.1
_MIN_PROBABILITY = 1e-12
_MAX_FIT_CELLS = 400_000
_QUANTILES = np.concatenate([[0], expit(np.linspace(-9, 9, 181)), [1]])
"""For quantile mapping. They are dense in the tails, where the thresholds of rare classes lie."""


class Calibrator(Predictor, kind="curve"):
    """A predictor whose features are a classifier's outputs. Archives call it a curve."""

    onnx_tolerance: ClassVar[float] = 0.0
    """The relative amount by which an ONNX runtime's result may differ from `predict`."""

    def importances(self, n_features: int) -> Floats:
        return np.full(n_features, 1 / n_features)


@dataclass(frozen=True, eq=False)
class Calibrated(Predictor, kind="calibrated"):
    """A classifier followed by a calibrator."""

    predictor: Predictor
    calibrator: Calibrator = field(metadata={"stored_as": "curve"})

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return self.calibrator.predict(self.predictor.predict(values, n_threads))

    def importances(self, n_features: int) -> Floats:
        return self.predictor.importances(n_features)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(n_outputs > 1, "a calibration needs classes")
        self.predictor.check(category_counts, n_outputs)
        self.calibrator.check(np.zeros(n_outputs, np.int64), n_outputs)

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        return [ChildPredictor(self.predictor)]

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        raw = self.predictor.to_onnx(features, category_counts, n_outputs)
        return self.calibrator.to_onnx(raw, np.zeros(n_outputs, np.int64), n_outputs)


@dataclass(frozen=True, eq=False)
class SigmoidCalibrator(Calibrator, kind="sigmoid"):
    """Platt scaling for any number of classes: softmax(slope * ln(output + floor) + offsets).

    With a small floor it is linear in the log odds, which suits boosting. With a large floor it is
    nearly linear in the outputs, which suits forests and votes, whose outputs are often exactly 0.
    """

    floor: float
    slope: float
    offsets: Floats

    onnx_tolerance = 2.0**-48  # Runtimes round exp and log differently.

    @classmethod
    def prior_correction(cls, prior_shift: Floats) -> Self:
        """Undo a known inflation of each class's weight, with no fitting (Elkan 2001)."""
        return cls(_TINY, 1.0, -np.log(np.where(prior_shift > 0, prior_shift, 1.0)))

    @classmethod
    def fit(cls, outputs: Floats, targets: Integers, weights: Floats) -> Self:
        """Fit to held-out outputs and their true class indices."""
        all_counts, n_classes = _effective_counts(weights), outputs.shape[1]
        rows, counts = _subsample(targets, all_counts, _MAX_FIT_CELLS // n_classes)
        soft_targets = _smoothed_targets(targets, all_counts, n_classes)[targets[rows]]
        fits = {
            floor: _fit_softmax(np.log(outputs[rows] + floor), soft_targets, counts)
            for floor in _FLOORS
        }
        floor = min(fits, key=lambda floor: fits[floor][0])
        return cls(floor, *fits[floor][1:])

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        return np.asarray(softmax(self.slope * np.log(values + self.floor) + self.offsets, axis=1))

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(
            self.floor > 0
            and 0 < self.slope < 1 / _TINY
            and self.offsets.dtype == np.float64
            and self.offsets.shape == (n_outputs,) == category_counts.shape
            and np.isfinite(self.offsets).all(),
            "the calibration does not fit its classes",
        )

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        logs = (features + float(self.floor)).apply("Log")
        return (logs * self.slope + self.offsets).apply("Softmax", axis=1)


@dataclass(frozen=True, eq=False)
class IsotonicCalibrator(Calibrator, kind="isotonic"):
    """Centred isotonic regression (Oron and Flournoy 2017), for each class against the rest.

    It interpolates linearly between the centres of the isotonic steps. Flat steps would give tied
    scores to rows that the model ranks apart.
    """

    knots: tuple[Floats, ...]
    """For each class, a 2 by n array: the knots' outputs, then their probabilities."""

    @classmethod
    def fit(cls, outputs: Floats, targets: Integers, weights: Floats) -> Self:
        """Fit to held-out outputs and their true class indices."""
        counts = _effective_counts(weights)
        soft_targets = _smoothed_targets(targets, counts, outputs.shape[1])
        classes = range(outputs.shape[1])
        return cls(
            tuple(
                _isotonic_knots(outputs[:, index], soft_targets[targets, index], counts)
                for index in classes
            )
        )

    @classmethod
    def quantile_mapping(cls, outputs: Floats, reference: Floats) -> Self:
        """For two classes, the map that gives `outputs` the distribution of `reference`."""
        sources, targets = (
            np.quantile(part, _QUANTILES, axis=0).T for part in (outputs, reference)
        )
        counts = np.gradient(_QUANTILES)
        pairs = zip(sources, targets.clip(_MIN_PROBABILITY), strict=True)
        return cls(tuple(_isotonic_knots(source, target, counts) for source, target in pairs))

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        probabilities = np.column_stack(
            [np.interp(column, *knots) for column, knots in zip(values.T, self.knots, strict=True)]
        )
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        require(len(self.knots) == n_outputs == len(category_counts), "a class lacks its curve")
        for knots in self.knots:
            require(
                knots.dtype == np.float64
                and knots.ndim == len(knots) == 2
                and knots.size
                and ((knots >= 0) & (knots <= 1)).all()
                and knots[1].all(),
                "a calibration curve is invalid",
            )

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        by_class = [
            _interpolate_to_onnx(features.columns([index]), *knots)
            for index, knots in enumerate(self.knots)
        ]
        probabilities = Tensor.hstack(*by_class)
        return probabilities / probabilities.sum_in_order().reshape_rows(1)


def split_calibration(predictor: Predictor) -> tuple[Predictor, Calibrator | None]:
    """The uncalibrated predictor, and its calibrator if it has one."""
    if isinstance(predictor, Calibrated):
        return predictor.predictor, predictor.calibrator
    return predictor, None


def calibrate_and_decide(
    raw: Floats,
    calibrator: Calibrator | None,
    positive_index: int | None,
    threshold: float | None,
    *,
    cost_sensitive: bool,
) -> tuple[Floats, Array]:
    """The calibrated outputs, and each row's predicted class index or value.

    Without a threshold, the most probable class wins. A `cost_sensitive` model picks that class
    from the `raw` outputs, because calibration would undo the class costs that it was trained with.
    """
    if raw.shape[1] == 1:
        return raw, raw[:, 0]
    outputs = raw if calibrator is None else calibrator.predict(raw)
    if positive_index is None or threshold is None:
        return outputs, (raw if cost_sensitive else outputs).argmax(axis=1)
    is_positive = outputs[:, positive_index] >= threshold
    return outputs, np.where(is_positive, positive_index, 1 - positive_index)


def _effective_counts(weights: Floats) -> Floats:
    """The weights, scaled to sum to Kish's effective sample size."""
    fractions = weights / weights.sum()
    return np.asarray(fractions / np.square(fractions).sum())


def _smoothed_targets(targets: Integers, counts: Floats, n_classes: int) -> Floats:
    """Platt's (1999) smoothed targets: row k is the target distribution for class k.

    Smoothing keeps a small, separable sample from giving probabilities of exactly 0 or 1.
    """
    totals = np.bincount(targets, counts, n_classes)[:, None]
    smoothing = 1 / (totals + 2)
    return np.where(np.eye(n_classes, dtype=bool), 1 - smoothing, smoothing / (n_classes - 1))


def _subsample(targets: Integers, counts: Floats, max_rows: int) -> tuple[Integers, Floats]:
    """Every n-th row of the large classes, and weights that preserve each class's total."""
    sizes = np.bincount(targets)
    strides = np.ceil(sizes * len(sizes) / max_rows).astype(np.int64).clip(1)
    kept = [np.flatnonzero(targets == index)[::stride] for index, stride in enumerate(strides)]
    rows = np.concatenate(kept)
    totals, kept_totals = (np.bincount(targets[part], counts[part]) for part in (slice(None), rows))
    return rows, counts[rows] * totals[targets[rows]] / kept_totals[targets[rows]]


def _fit_softmax(logs: Floats, soft_targets: Floats, counts: Floats) -> tuple[float, float, Floats]:
    """Fit softmax(slope * logs + offsets), and return the loss, the slope and the offsets.

    The slope has a weak gamma prior, which keeps it positive even if the outputs are pure noise.
    """
    total = counts.sum()
    fractions = (counts / total)[:, None]
    logs = logs - logs.mean(axis=1, keepdims=True)
    centres = (fractions * logs).sum(axis=0)
    spread = max(2 * np.sqrt((fractions * (logs - centres) ** 2).sum() / len(centres)), _MIN_SPREAD)
    scaled = (logs - centres) / spread

    def loss(parameters: Floats) -> tuple[float, Floats]:
        slope = np.exp(parameters[0])
        fitted = log_softmax(slope * scaled + parameters[1:], axis=1)
        errors = fractions * (np.exp(fitted) - soft_targets)
        slope_gradient = (errors * scaled).sum() * slope + (slope - 1) / total
        value = (slope - parameters[0]) / total - (fractions * soft_targets * fitted).sum()
        return value, np.append(slope_gradient, errors.sum(axis=0))

    start = np.append(0.0, np.log((fractions * soft_targets).sum(axis=0)))
    bounds = [(-20, 10)] + [(None, None)] * len(centres)
    options = {"ftol": 1e-12, "gtol": 1e-3 / total}
    with serial_libraries():  # On so few numbers, waking BLAS's threads costs more than the fit.
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    slope = float(np.exp(best.x[0]) / spread)
    return float(best.fun), slope, best.x[1:] - slope * centres


def _isotonic_knots(outputs: Floats, soft_targets: Floats, counts: Floats) -> Floats:
    """One class's knots: the weighted centre and the level of each isotonic step."""
    distinct, positions = np.unique(outputs.clip(0, 1), return_inverse=True)
    totals = np.bincount(positions, counts)
    fit = isotonic_regression(
        np.bincount(positions, counts * soft_targets) / totals, weights=totals
    )
    # Rounding to float32 merges steps that differ only by rounding error.
    levels, starts = np.unique(fit.x.astype(np.float32), return_index=True)
    centres = np.add.reduceat(distinct * totals, starts) / np.add.reduceat(totals, starts)
    knots = np.vstack([centres.clip(0, 1), levels])
    # Beyond the outer steps the curve keeps rising slightly, so that it stays strictly increasing.
    lowest, highest = knots[1, 0], knots[1, -1]
    before = [[0.0], [0.9 * lowest]] if centres[0] > 0 else [[], []]
    after = [[1.0], [highest + 0.1 * min(highest, 1 - highest)]] if centres[-1] < 1 else [[], []]
    return np.hstack([before, knots, after])


def _interpolate_to_onnx(column: Tensor, knot_x: Floats, knot_y: Floats) -> Tensor:
    """`np.interp` as ONNX operators. The line is flat before the first knot and after the last."""
    with np.errstate(divide="ignore", invalid="ignore"):  # A segment of zero width is never used.
        slopes = np.pad(np.diff(knot_y) / np.diff(knot_x), 1)
    start_x, start_y = np.pad(knot_x, (1, 0), "edge"), np.pad(knot_y, (1, 0), "edge")
    segment = (column >= knot_x).astype(np.int64).apply("ReduceSum", [1])
    column.graph.note_cells_per_row(len(knot_x))
    return segment.look_up(slopes) * (column - segment.look_up(start_x)) + segment.look_up(start_y)
