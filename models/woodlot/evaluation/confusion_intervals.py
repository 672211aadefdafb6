"""The uncertainty of the figures that follow from a confusion matrix."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from woodlot.base.arrays import Floats, Integers
from woodlot.evaluation.confusion import (
    binary_figures,
    confusion_matrix,
    multiclass_figures,
    overall_figures,
    slopes,
)
from woodlot.evaluation.intervals import (
    NORMAL_QUANTILE,
    UNDEFINED,
    Estimate,
    Units,
    student_quantile,
    sum_of_squares,
    wilson,
)
from woodlot.evaluation.scores import Interval

_TN, _FP, _FN, _TP = np.eye(4)
_RATES = {
    "accuracy": (_TP + _TN, _FP + _FN),
    "precision": (_TP, _FP),
    "recall": (_TP, _FN),
    "tpr": (_TP, _FN),
    "fnr": (_FN, _TP),
    "fpr": (_FP, _TN),
    "tnr": (_TN, _FP),
    "ppv": (_TP, _FP),
    "fdr": (_FP, _TP),
    "for": (_FN, _TN),
    "npv": (_TN, _FN),
}
"""Each binary rate's cells: those that count for it, and those that count against."""


class Confusion:
    """A confusion matrix that knows what each unit put in. Of two classes, 1 is positive."""

    def __init__(
        self, actual: Integers, predicted: Integers, weights: Floats, n_classes: int, units: Units
    ) -> None:
        self.counts = confusion_matrix(actual, predicted, weights, n_classes)
        self.actual, self.predicted, self.weights = actual, predicted, weights
        self.units = units

    def figures(self, beta: float) -> dict[str, float]:
        return _figures(self.counts, beta)

    def estimate(self, name: str, beta: float) -> Estimate:
        by_cell = slopes(self.counts, name, beta)
        influence = self.weights * by_cell[self.actual, self.predicted]
        return Estimate(self.figures(beta)[name], influence)

    def intervals(self, beta: float) -> dict[str, Interval]:
        n_classes, figures = len(self.counts), self.figures(beta)
        by_unit = self._by_unit(self._squares)
        hits = np.eye(n_classes).ravel()
        rates = {"accuracy": (hits, 1 - hits)}
        if n_classes == 2:
            rates = _RATES | {"f1": _f_beta_cells(1), "f_beta": _f_beta_cells(beta)}
        added, added_squares = self._added_rows(self._squares)
        smoothed = self.counts + added
        centres = _figures(smoothed, beta)
        intervals = {}
        for name, value in figures.items():
            if math.isnan(value) or self.units.count < 2:
                intervals[name] = UNDEFINED
            elif name in rates:
                intervals[name] = self._rate_interval(by_unit, value, *rates[name])
            else:
                by_cell = slopes(smoothed, name, beta).ravel()
                variance = self._variance(by_unit, by_cell) + added_squares.ravel() @ by_cell**2
                margin = student_quantile(self.units.count - 1) * math.sqrt(variance)
                intervals[name] = around_smoothed(name, value, centres[name], margin)
        return intervals

    def smoothed_estimate(self, name: str, fraction: float) -> tuple[Estimate, float]:
        """One of `overall_figures` after a fraction of the smoothing, and the variance it adds."""
        added, added_squares = self._added_rows(self._squares)
        smoothed = self.counts + fraction * added
        by_cell = slopes(smoothed, name, 1.0)
        influence = self.weights * by_cell[self.actual, self.predicted]
        # Scaled before it is squared, since a nearly weightless class has huge slopes.
        variance = sum_of_squares((np.sqrt(fraction * added_squares) * by_cell).ravel())
        return Estimate(overall_figures(smoothed)[name], influence), variance

    @cached_property
    def _squares(self) -> Floats:
        return confusion_matrix(self.actual, self.predicted, self.weights**2, len(self.counts))

    def _by_unit(self, squares: Floats) -> sparse.csr_array:
        """Units by cells. Lone entries of one cell act as a single unit in a sum of squares."""
        if self.units.of_entry is None:
            return sparse.diags_array(np.sqrt(squares.ravel()), format="csr")
        cells = self.actual.astype(np.intp) * len(self.counts) + self.predicted
        shape = (self.units.count, self.counts.size)
        return sparse.csr_array((self.weights, (self.units.of_entry, cells)), shape)

    def _variance(self, by_unit: sparse.csr_array, by_cell: Floats) -> float:
        return sum_of_squares(by_unit @ by_cell) / (1 - 1 / self.units.count)

    def _rate_interval(
        self, by_unit: sparse.csr_array, rate: float, part: Floats, rest: Floats
    ) -> Interval:
        """Wilson's, with as many trials as would give the variance found (Korn and Graubard)."""
        total = float(self.counts.ravel() @ (part + rest))
        n_units = 1 / sum_of_squares(by_unit @ ((part + rest) / total))
        variance = self._variance(by_unit, (part - rate * (part + rest)) / total)
        if not (0 < rate < 1 and variance > 0):
            return wilson(rate, n_units)
        trials = rate * (1 - rate) / variance
        if self.units.of_entry is not None:
            trials *= (NORMAL_QUANTILE / student_quantile(n_units - 1)) ** 2
        # A few light mistakes must not pass for more evidence than there are rows.
        most = self.units.n_rows if self.units.of_entry is not None else 2 * n_units
        return wilson(rate, min(trials, most))

    def _added_rows(self, squares: Floats) -> tuple[Floats, Floats]:
        """Two right and two wrong rows, shared among the classes (Price and Bonett).

        They keep an empty cell from passing for certainty. Also gives their squared weights.
        """
        support = self.counts.sum(axis=1)
        occurs = support > 0
        seen = occurs | self.counts.any(axis=0)
        rows = np.outer(occurs, seen) / max(int(seen.sum()) - 1, 1)
        np.fill_diagonal(rows, occurs)
        rows *= 2 / occurs.sum()
        appearances = len(self.weights) / self.units.n_rows
        typical = (appearances * squares.sum(axis=1) / np.where(occurs, support, 1))[:, None]
        return rows * typical, rows * typical**2


def around_smoothed(name: str, value: float, centre: float, margin: float) -> Interval:
    """The interval around the smoothed `centre`, stretched to hold the value itself."""
    low = max(centre - margin, -1.0 if name == "mcc" else 0.0)
    return min(low, value), max(min(centre + margin, 1.0), value)


def _figures(counts: Floats, beta: float) -> dict[str, float]:
    return (binary_figures if len(counts) == 2 else multiclass_figures)(counts, beta)


def _f_beta_cells(beta: float) -> tuple[Floats, Floats]:
    precision_part = 1 / (1 + beta * beta)
    return _TP, precision_part * _FP + (1 - precision_part) * _FN
