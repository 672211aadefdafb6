"""Maps a classifier's outputs onto probabilities that describe the real population.

For two classes every map is strictly increasing, so it leaves the ranking of rows as it was.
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

_FLOORS = (1e-9, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
_TINY = 1e-300
_LEAST_SPREAD = 0.1
_LEAST_PROBABILITY = 1e-12
_MOST_CELLS = 400_000
_QUANTILES = np.concatenate([[0], expit(np.linspace(-9, 9, 181)), [1]])
"""Dense in the tails, where the thresholds of rare classes lie."""


class Calibrator(Predictor, kind="curve"):
    """A predictor whose features are another one's outputs."""

    onnx_tolerance: ClassVar[float] = 0.0
    """The relative amount by which an ONNX runtime's result may differ from `predict`."""

    def importances(self, n_features: int) -> Floats:
        return np.full(n_features, 1 / n_features)


@dataclass(frozen=True, eq=False)
class Calibrated(Predictor, kind="calibrated"):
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
    """softmax(slope * ln(output + floor) + offset), which for two classes is a sigmoid.

    With a small floor it acts on the log odds, which suits boosting. With a large one it acts on
    the outputs themselves, which suits votes that are often exactly 0.
    """

    floor: float
    slope: float
    offsets: Floats

    onnx_tolerance = 2.0**-48  # Runtimes round exp and log differently.

    @classmethod
    def prior_correction(cls, emphasis: Floats) -> Self:
        """The correction of priors (Elkan 2001) for classes that were overstated so many times."""
        return cls(_TINY, 1.0, -np.log(np.where(emphasis > 0, emphasis, 1.0)))

    @classmethod
    def fit(cls, outputs: Floats, targets: Integers, weights: Floats) -> Self:
        rows, counts = _thinned(targets, _as_counts(weights), _MOST_CELLS // outputs.shape[1])
        wanted = _softened(targets, _as_counts(weights), outputs.shape[1])[targets[rows]]
        fits = {
            floor: _fit_line(np.log(outputs[rows] + floor), wanted, counts) for floor in _FLOORS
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
    """Straight lines between the centres of an isotonic fit's steps, for each class against the
    rest. Flat steps would tie rows that the model tells apart (Oron and Flournoy 2017)."""

    knots: tuple[Floats, ...]
    """For each class, a row of outputs and a row of probabilities."""

    @classmethod
    def fit(cls, outputs: Floats, targets: Integers, weights: Floats) -> Self:
        counts = _as_counts(weights)
        wanted = _softened(targets, counts, outputs.shape[1])
        classes = range(outputs.shape[1])
        return cls(tuple(_knots(outputs[:, at], wanted[targets, at], counts) for at in classes))

    @classmethod
    def quantile_mapping(cls, outputs: Floats, wanted: Floats) -> Self:
        """Quantile mapping for two classes: it gives `outputs` the distribution of `wanted`."""
        sources, targets = (np.quantile(each, _QUANTILES, axis=0).T for each in (outputs, wanted))
        counts = np.gradient(_QUANTILES)
        pairs = zip(sources, targets.clip(_LEAST_PROBABILITY), strict=True)
        return cls(tuple(_knots(source, target, counts) for source, target in pairs))

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        shares = np.column_stack(
            [np.interp(column, *knots) for column, knots in zip(values.T, self.knots, strict=True)]
        )
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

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
    curve: Calibrator | None,
    positive_index: int | None,
    threshold: float | None,
    *,
    cost_sensitive: bool,
) -> tuple[Floats, Array]:
    """From a learner's own outputs to the calibrated ones, and each row's class index or value.

    Without a threshold the most probable class wins. A `cost_sensitive` model picks its class
    before calibration, which would undo the costs that it was trained with.
    """
    if raw.shape[1] == 1:
        return raw, raw[:, 0]
    outputs = raw if curve is None else curve.predict(raw)
    if positive_index is None or threshold is None:
        return outputs, (raw if cost_sensitive else outputs).argmax(axis=1)
    is_flagged = outputs[:, positive_index] >= threshold
    return outputs, np.where(is_flagged, positive_index, 1 - positive_index)


def _as_counts(weights: Floats) -> Floats:
    """Scaled to sum to the number of equal rows that would tell as much."""
    shares = weights / weights.sum()
    return np.asarray(shares / np.square(shares).sum())


def _softened(targets: Integers, counts: Floats, n_classes: int) -> Floats:
    """What a row of each class is fitted to. As in Platt's method (1999), it is a little less
    than certain, so a few rows that happen to be separable do not give probabilities of 0."""
    totals = np.bincount(targets, counts, n_classes)[:, None]
    doubt = 1 / (totals + 2)
    return np.where(np.eye(n_classes, dtype=bool), 1 - doubt, doubt / (n_classes - 1))


def _thinned(targets: Integers, counts: Floats, most: int) -> tuple[Integers, Floats]:
    """Every so-manyth row of the common classes, weighted to stand for them all."""
    sizes = np.bincount(targets)
    strides = np.ceil(sizes * len(sizes) / most).astype(np.int64).clip(1)
    kept = [np.flatnonzero(targets == at)[::stride] for at, stride in enumerate(strides)]
    rows = np.concatenate(kept)
    totals, kept_totals = (np.bincount(targets[each], counts[each]) for each in (slice(None), rows))
    return rows, counts[rows] * totals[targets[rows]] / kept_totals[targets[rows]]


def _fit_line(logs: Floats, wanted: Floats, counts: Floats) -> tuple[float, float, Floats]:
    """The loss, the slope and the offsets.

    The slope has a weak gamma prior, which keeps it above 0 even where the outputs are noise.
    """
    total = counts.sum()
    shares = (counts / total)[:, None]
    logs = logs - logs.mean(axis=1, keepdims=True)
    centres = (shares * logs).sum(axis=0)
    spread = max(2 * np.sqrt((shares * (logs - centres) ** 2).sum() / len(centres)), _LEAST_SPREAD)
    scaled = (logs - centres) / spread

    def loss(point: Floats) -> tuple[float, Floats]:
        slope = np.exp(point[0])
        fitted = log_softmax(slope * scaled + point[1:], axis=1)
        errors = shares * (np.exp(fitted) - wanted)
        along_slope = (errors * scaled).sum() * slope + (slope - 1) / total
        value = (slope - point[0]) / total - (shares * wanted * fitted).sum()
        return value, np.append(along_slope, errors.sum(axis=0))

    start = np.append(0.0, np.log((shares * wanted).sum(axis=0)))
    bounds = [(-20, 10)] + [(None, None)] * len(centres)
    options = {"ftol": 1e-12, "gtol": 1e-3 / total}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    slope = float(np.exp(best.x[0]) / spread)
    return float(best.fun), slope, best.x[1:] - slope * centres


def _knots(outputs: Floats, wanted: Floats, counts: Floats) -> Floats:
    distinct, positions = np.unique(outputs.clip(0, 1), return_inverse=True)
    totals = np.bincount(positions, counts)
    fit = isotonic_regression(np.bincount(positions, counts * wanted) / totals, weights=totals)
    # Rounded, so that steps which differ only by rounding become one.
    levels, starts = np.unique(fit.x.astype(np.float32), return_index=True)
    centres = np.add.reduceat(distinct * totals, starts) / np.add.reduceat(totals, starts)
    knots = np.vstack([centres.clip(0, 1), levels])
    # Beyond the outer steps the curve goes on rising, but only a little.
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
