"""The confusion matrix, and every figure that follows from it.

A figure whose denominator is zero is NaN here, and null in a report.
"""

import math

import numpy as np

from woodlot.arrays import Floats, Integers


def confusion_matrix(
    actual: Integers, predicted: Integers, weights: Floats, n_classes: int
) -> Floats:
    """The total weight of each pair of actual class (row) and predicted class (column)."""
    cells = actual.astype(np.intp) * n_classes + predicted
    counts = np.bincount(cells, weights, minlength=n_classes**2)
    return counts.astype(np.float64, copy=False).reshape(n_classes, n_classes)


def one_against_rest(counts: Floats, positive: int) -> Floats:
    """Merge all classes but one, which gives [[TN, FP], [FN, TP]]."""
    rest = np.arange(len(counts)) != positive
    # Summed, not subtracted from totals, so that an empty cell is exactly zero.
    true_negatives = counts[rest][:, rest].sum()
    false_positives = counts[rest, positive].sum()
    false_negatives = counts[positive, rest].sum()
    return np.array(
        [[true_negatives, false_positives], [false_negatives, counts[positive, positive]]]
    )


def binary_figures(counts: Floats, beta: float) -> dict[str, float]:
    """The figures of a matrix laid out as [[TN, FP], [FN, TP]]."""
    (tn, fp), (fn, tp) = counts.tolist()
    overall = _overall_figures(counts)
    return {
        "accuracy": overall.pop("accuracy"),
        "precision": _share(tp, fp),
        "recall": _share(tp, fn),
        "f1": f_beta(tp, fp, fn, 1.0),
        "f_beta": f_beta(tp, fp, fn, beta),
        "tpr": _share(tp, fn),
        "fnr": _share(fn, tp),
        "fpr": _share(fp, tn),
        "tnr": _share(tn, fp),
        "ppv": _share(tp, fp),
        "fdr": _share(fp, tp),
        "for": _share(fn, tn),
        "npv": _share(tn, fn),
        **overall,
    }


def multiclass_figures(counts: Floats, beta: float) -> dict[str, float]:
    """Overall figures, and macro averages over the classes that occur or are predicted.

    An undefined figure counts as 0 in an average, so that ignoring a class never pays.
    """
    seen = np.flatnonzero(counts.sum(axis=0) + counts.sum(axis=1)).tolist()
    by_class = [binary_figures(one_against_rest(counts, index), beta) for index in seen]
    macro = {
        name: float(np.nan_to_num([figures[name] for figures in by_class]).mean())
        for name in ("precision", "recall", "f1", "f_beta")
    }
    return _overall_figures(counts) | macro


def f_beta(
    true_positives: float, false_positives: float, false_negatives: float, beta: float
) -> float:
    """The harmonic mean of precision and recall, with recall beta times as important."""
    precision_part = 1 / (1 + beta * beta)
    errors = precision_part * false_positives + (1 - precision_part) * false_negatives
    return _share(true_positives, errors)


def _overall_figures(counts: Floats) -> dict[str, float]:
    support = counts.sum(axis=1)
    recalls = counts.diagonal()[support > 0] / support[support > 0]
    return {
        "accuracy": float(counts.trace() / counts.sum()),
        "balanced_accuracy": float(recalls.mean()),
        "g_mean": float(np.prod(recalls ** (1 / len(recalls)))) if len(recalls) > 1 else math.nan,
        "mcc": _matthews_correlation(counts),
    }


def _matthews_correlation(counts: Floats) -> float:
    """Gorodkin's form for any number of classes. By convention 0 when either side is constant."""
    shares = counts / counts.sum()
    actual, predicted = shares.sum(axis=1), shares.sum(axis=0)
    if min(np.count_nonzero(actual), np.count_nonzero(predicted)) < 2:
        return 0.0
    spread = math.sqrt(
        (actual @ (actual.sum() - actual)) * (predicted @ (predicted.sum() - predicted))
    )
    return float(shares.trace() - actual @ predicted) / spread if spread else 0.0


def _share(part: float, rest: float) -> float:
    return part / (part + rest) if part + rest > 0 else math.nan
