"""The uncertainty of the figures that follow from a confusion matrix."""

import math

import numpy as np
from scipy import sparse

from woodlot.arrays import Floats, Integers
from woodlot.evaluation.confusion import (
    binary_figures,
    confusion_matrix,
    multiclass_figures,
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
from woodlot.evaluation.records import Interval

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
        self._actual, self._predicted, self._weights = actual, predicted, weights
        self._units = units

    def figures(self, beta: float) -> dict[str, float]:
        return _figures(self.counts, beta)

    def estimate(self, name: str, beta: float) -> Estimate:
        by_cell = slopes(self.counts, name, beta)
        influence = self._weights * by_cell[self._actual, self._predicted]
        return Estimate(self.figures(beta)[name], influence)

    def intervals(self, beta: float) -> dict[str, Interval]:
        n_classes, figures = len(self.counts), self.figures(beta)
        squares = confusion_matrix(self._actual, self._predicted, self._weights**2, n_classes)
        by_unit = self._by_unit(squares)
        hits = np.eye(n_classes).ravel()
        rates = {"accuracy": (hits, 1 - hits)}
        if n_classes == 2:
            rates = _RATES | {"f1": _f_beta_cells(1), "f_beta": _f_beta_cells(beta)}
        added, added_squares = self._added_rows(squares)
        smoothed = self.counts + added
        centres = _figures(smoothed, beta)
        intervals = {}
        for name, value in figures.items():
            if math.isnan(value) or self._units.count < 2:
                intervals[name] = UNDEFINED
            elif name in rates:
                intervals[name] = self._rate_interval(by_unit, value, *rates[name])
            else:
                by_cell = slopes(smoothed, name, beta).ravel()
                variance = self._variance(by_unit, by_cell) + added_squares.ravel() @ by_cell**2
                margin = student_quantile(self._units.count - 1) * math.sqrt(variance)
                low = max(centres[name] - margin, -1.0 if name == "mcc" else 0.0)
                intervals[name] = min(low, value), max(min(centres[name] + margin, 1.0), value)
        return intervals

    def _by_unit(self, squares: Floats) -> sparse.csr_array:
        """Units by cells. Lone entries of one cell act as a single unit in a sum of squares."""
        if self._units.of_entry is None:
            return sparse.diags_array(np.sqrt(squares.ravel()), format="csr")
        cells = self._actual.astype(np.intp) * len(self.counts) + self._predicted
        shape = (self._units.count, self.counts.size)
        return sparse.csr_array((self._weights, (self._units.of_entry, cells)), shape)

    def _variance(self, by_unit: sparse.csr_array, by_cell: Floats) -> float:
        return sum_of_squares(by_unit @ by_cell) / (1 - 1 / self._units.count)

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
        if self._units.of_entry is not None:
            trials *= (NORMAL_QUANTILE / student_quantile(n_units - 1)) ** 2
        # A few light mistakes must not pass for more evidence than there are rows.
        most = self._units.n_rows if self._units.of_entry is not None else 2 * n_units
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
        appearances = len(self._weights) / self._units.n_rows
        typical = (appearances * squares.sum(axis=1) / np.where(occurs, support, 1))[:, None]
        return rows * typical, rows * typical**2


def _figures(counts: Floats, beta: float) -> dict[str, float]:
    return (binary_figures if len(counts) == 2 else multiclass_figures)(counts, beta)


def _f_beta_cells(beta: float) -> tuple[Floats, Floats]:
    precision_part = 1 / (1 + beta * beta)
    return _TP, precision_part * _FP + (1 - precision_part) * _FN
