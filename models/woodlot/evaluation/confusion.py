"""The confusion matrix, and every figure that follows from it.

A figure whose denominator is zero is NaN here, and null in a report.
"""

import math

import numpy as np

from woodlot.base.arrays import Floats, Integers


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
    overall = overall_figures(counts)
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
    return overall_figures(counts) | macro


def f_beta(
    true_positives: float, false_positives: float, false_negatives: float, beta: float
) -> float:
    """The harmonic mean of precision and recall, with recall beta times as important."""
    precision_part = 1 / (1 + beta * beta)
    errors = precision_part * false_positives + (1 - precision_part) * false_negatives
    return _share(true_positives, errors)


def slopes(counts: Floats, name: str, beta: float) -> Floats:
    """How a figure moves with each cell. With two classes, the second is the positive one."""
    total, support = counts.sum(), counts.sum(axis=1)
    if name == "accuracy":
        return np.asarray((np.eye(len(counts)) - counts.trace() / total) / total)
    if name == "mcc":
        return np.asarray(_matthews_slopes(counts / total) / total)
    if name in ("balanced_accuracy", "g_mean"):
        shares = (support > 0) / np.count_nonzero(support)
        if name == "g_mean":
            shares *= overall_figures(counts)[name] * _ratios(support, counts.diagonal())
        return _f_slopes(counts, 0.0, shares)
    seen = support + counts.sum(axis=0) > 0
    shares = np.array([0.0, 1.0]) if len(counts) == 2 else seen / seen.sum()
    parts = {"precision": 1.0, "recall": 0.0, "f1": 0.5, "f_beta": 1 / (1 + beta * beta)}
    return _f_slopes(counts, parts[name], shares)


def _f_slopes(counts: Floats, precision_part: float, shares: Floats) -> Floats:
    """Of a weighted sum of the classes' F-scores, which run from recall to precision."""
    sizes = precision_part * counts.sum(axis=0) + (1 - precision_part) * counts.sum(axis=1)
    gain = _ratios(shares, sizes)
    loss = gain * _ratios(counts.diagonal(), sizes)
    return np.diag(gain) - np.add.outer((1 - precision_part) * loss, precision_part * loss)


def _matthews_slopes(shares: Floats) -> Floats:
    actual, predicted = shares.sum(axis=1), shares.sum(axis=0)
    actual_spread, predicted_spread = 1 - actual @ actual, 1 - predicted @ predicted
    if min(actual_spread, predicted_spread) < 1e-15:
        return np.zeros_like(shares)
    of_covariance = np.eye(len(shares)) + shares.trace() - np.add.outer(predicted, actual)
    of_spread = np.add.outer((1 - actual) / actual_spread, (1 - predicted) / predicted_spread)
    spread = math.sqrt(actual_spread * predicted_spread)
    return np.asarray(of_covariance / spread - _matthews_correlation(shares) * of_spread)


def _ratios(parts: Floats, wholes: Floats) -> Floats:
    return parts / np.where(wholes > 0, wholes, np.inf)


def overall_figures(counts: Floats) -> dict[str, float]:
    """The metrics that treat all classes alike."""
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
