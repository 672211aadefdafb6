"""Recomputes a report with scikit-learn, from nothing but the rows that users can download."""

import numpy as np
import pytest
from scipy.special import huber
from sklearn import metrics


def assert_report_matches_scikit_learn(report, items):
    """`report` is a report as JSON, and `items` its held-out scores as a list of mappings."""
    column = {name: np.array([item[name] for item in items]) for name in items[0]}
    actual, predicted, weights = column["actual"], column["predicted"], column["weight"]
    if report["task"] == "regression":
        objective = report.get("objective", {"name": "squared", "params": {}})
        assert_metrics(report, regression_metrics(column, objective))
        return
    labels, beta = report["confusion_matrix"]["labels"], report["beta"]
    counts = metrics.confusion_matrix(actual, predicted, labels=labels, sample_weight=weights)
    np.testing.assert_allclose(report["confusion_matrix"]["counts"], counts)
    if report["task"] == "binary":
        positive, scores = report["positive_class"], column["score"]
        expected = class_metrics(actual == positive, predicted == positive, scores, weights, beta)
        assert_metrics(report, expected | losses(actual == positive, scores, weights))
        assert_on_curves(report, actual == positive, scores, weights)
        return
    probabilities = column["probabilities"]
    assert_metrics(report, macro_metrics(actual, predicted, probabilities, weights, beta))
    for label, scores, part in zip(labels, probabilities.T, report["per_class"], strict=True):
        assert part["label"] == label
        assert part["support"] == pytest.approx(weights[actual == label].sum())
        is_label = actual == label
        assert_metrics(part, class_metrics(is_label, predicted == label, scores, weights, beta))
        assert_on_curves(part, is_label, scores, weights)


def assert_metrics(report, expected):
    ours = {name: np.nan if value is None else value for name, value in report["metrics"].items()}
    assert ours == pytest.approx(expected, rel=1e-9, abs=1e-12, nan_ok=True)


def assert_on_curves(report, actual, scores, weights):
    fpr, tpr, cuts = metrics.roc_curve(
        actual, scores, sample_weight=weights, drop_intermediate=False
    )
    exact = dict(zip([None, *cuts[1:]], zip(fpr, tpr, strict=True), strict=True))
    roc = report["roc"]
    ours = np.column_stack([roc["fpr"], roc["tpr"]])
    np.testing.assert_allclose(ours, [exact[cut] for cut in roc["thresholds"]], atol=1e-12)

    precision, recall, cuts = metrics.precision_recall_curve(actual, scores, sample_weight=weights)
    exact = dict(zip(cuts, zip(precision, recall, strict=True), strict=False))
    curve = report["precision_recall"]
    ours = np.column_stack([curve["precision"], curve["recall"]])
    np.testing.assert_allclose(ours, [exact[cut] for cut in curve["thresholds"]], atol=1e-12)


def regression_metrics(column, objective):
    actual, predicted, weights = column["actual"], column["predicted"], column["weight"]
    functions = {
        "rmse": metrics.root_mean_squared_error,
        "mse": metrics.mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    found = {name: f(actual, predicted, sample_weight=weights) for name, f in functions.items()}
    name, params = objective["name"], objective["params"]
    exposure = column.get("exposure", np.ones(len(actual)))
    rates, exposed = (actual / exposure, predicted / exposure), weights * exposure
    per_row = np.average(exposure, weights=weights)
    power = params.get("power", {"squared": 0, "poisson": 1, "gamma": 2}.get(name))
    if power or (power == 0 and "exposure" in column):
        options = {"power": power, "sample_weight": exposed}
        found["deviance"] = per_row * metrics.mean_tweedie_deviance(*rates, **options)
        found["deviance_explained"] = metrics.d2_tweedie_score(*rates, **options)
    if name == "huber":
        deviations = np.abs(rates[0] - median(rates[0], exposed))
        delta = median(deviations, exposed * (deviations > 0))
        found["huber"] = per_row * np.average(huber(delta, rates[0] - rates[1]), weights=exposed)
    if name == "quantile":
        options = {"alpha": params["level"], "sample_weight": weights}
        found["pinball"] = metrics.mean_pinball_loss(actual, predicted, **options)
    if name in ("quantile", "absolute"):
        found["at_or_below"] = np.average(actual <= predicted, weights=weights)
    if actual.min() >= 0:
        found["gini"] = 1 - 2 * metrics.auc(*lorenz_curve(weights * actual, rates[1], exposed))
        if name != "quantile":
            found["actual_to_expected"] = (weights @ actual) / (weights @ predicted)
    if "lower" in column:
        is_inside = (column["lower"] <= actual) & (actual <= column["upper"])
        found["coverage"] = np.average(is_inside, weights=weights)
        found["interval_width"] = np.average(column["upper"] - column["lower"], weights=weights)
    return found


def median(values, weights):
    return np.quantile(values, 0.5, weights=weights, method="inverted_cdf")


def lorenz_curve(amounts, rates, exposure):
    """As in scikit-learn's example on insurance claims, but equal rates make one step."""
    _, ranks = np.unique([float(f"{rate:.11e}") for rate in rates], return_inverse=True)
    steps = (np.bincount(ranks, each) for each in (exposure, amounts))
    return [np.append(0, np.cumsum(each) / each.sum()) for each in steps]


def losses(actual, scores, weights):
    return {
        "log_loss": metrics.log_loss(actual, scores, sample_weight=weights),
        "brier": metrics.brier_score_loss(actual, scores, sample_weight=weights),
    }


def shared_metrics(actual, predicted, scores, weights, beta, **averaging):
    pair, weighted = (actual, predicted), {"sample_weight": weights}
    recalls = metrics.recall_score(*pair, average=None, **weighted)
    auc = metrics.roc_auc_score(actual, scores, multi_class="ovr", **weighted)
    return {
        "accuracy": metrics.accuracy_score(*pair, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **weighted),
        "g_mean": recalls.prod() ** (1 / len(recalls)),
        "mcc": metrics.matthews_corrcoef(*pair, **weighted),
        "precision": metrics.precision_score(*pair, **averaging, **weighted),
        "recall": metrics.recall_score(*pair, **averaging, **weighted),
        "f1": metrics.f1_score(*pair, **averaging, **weighted),
        "f_beta": metrics.fbeta_score(*pair, beta=beta, **averaging, **weighted),
        "roc_auc": auc,
        "gini": 2 * auc - 1,
        "average_precision": metrics.average_precision_score(actual, scores, **weighted),
    }


def class_metrics(actual, predicted, scores, weights, beta):
    (npv, ppv), (tnr, tpr), _, _ = metrics.precision_recall_fscore_support(
        actual, predicted, sample_weight=weights, zero_division=np.nan
    )
    rates = {"tpr": tpr, "tnr": tnr, "ppv": ppv, "npv": npv}
    complements = {"fnr": 1 - tpr, "fpr": 1 - tnr, "fdr": 1 - ppv, "for": 1 - npv}
    shared = shared_metrics(actual, predicted, scores, weights, beta, zero_division=np.nan)
    return shared | rates | complements


def macro_metrics(actual, predicted, probabilities, weights, beta):
    averaging = {"average": "macro", "zero_division": 0}
    shared = shared_metrics(actual, predicted, probabilities, weights, beta, **averaging)
    return shared | losses(actual, probabilities, weights)
