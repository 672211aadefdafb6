"""Names and sentences that the API, the pages and the command line share.

The command line imports this module, so it must not import the compute core. The metrics' labels
are in the core's registry.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

ALIAS_NAME = re.compile(r"(?![0-9a-f]{32}$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
ALIAS_RULE = (
    "an alias has up to 100 letters, digits, dots, dashes and underscores, starts with a letter "
    "or a digit, and does not look like a model's id"
)
"""The command line checks `--alias` against this before it trains."""

CLASS_COSTS_MESSAGE = (
    "this model picks each label before calibration, so that class costs keep their effect; a "
    "label need not be the class with the highest probability"
)
"""The warning for a scored table, which has no room for the field `decision_rule`."""

SUBGROUP_RATES = {"mean_predicted": "Predicted", "mean_observed": "Observed", "flagged": "Flagged"}
TYPES = {
    "number": "Number",
    "boolean": "True or false",
    "category": "Category",
    "datetime": "Date",
    "time": "Time of day",
    "text": "ID or free text",
}
CONTENTS = {"names": "Category and text", "free_text": "Free text", "identifiers": "ID"}
TASKS = {
    "binary": "One of two values (binary)",
    "multiclass": "One of several (multiclass)",
    "regression": "A number (regression)",
}
READING_LABELS = {
    "sheet": "Sheet",
    "header_row": "Header row",
    "header_lines": "Header lines",
    "quotes": "Quotes",
    "keep_all_rows": "Keep all rows",
    "decimal": "Decimal mark",
    "day_first": "Day first",
    "delimiter": "Delimiter",
    "encoding": "Encoding",
    "missing": "Missing values",
    "types": "Types",
}
TRAINING_LABELS = {
    "target": "Column to predict",
    "task": "Kind of answer",
    "positive_class": "Value to look for",
    "algorithm": "Learner",
    "resampler.name": "Resampler",
    "validation.method": "Validation",
    "threshold.method": "Threshold goal",
    "candidates": "Also try",
    "name": "Model's name",
    "slices": "Break the report down by",
    "weight": "Weight rows by",
    "objective.name": "Loss to minimise",
    "objective.params.level": "Quantile",
    "objective.params.power": "Tweedie power",
    "exposure": "Exposure",
    "monotone": "Directions",
    "orders": "Orders",
    "notes": "Notes",
    "time_limit": "Time limit in seconds",
    "features": "Use keys too",
    "ignore": "Columns",
}

_FINDINGS = {
    "score_drift": "the model's output has drifted",
    "performance_drop": "performance has dropped",
    "rows_lost": "some predictions were not logged",
    "missing_keys": "rows arrive without their key",
}
_MAX_NAMED_COLUMNS = 3
_FEW_ROWS = 200
"""With fewer, even a large shift may go unnoticed."""

_TITLES = {
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
    "auto": "Automatic",
    "adaboost": "AdaBoost",
    "cost_sensitive_adaboost": "Cost-sensitive AdaBoost",
    "rusboost": "RUSBoost",
    "linear": "Linear model",
    "random_over": "Random over-sampling",
    "random_under": "Random under-sampling",
    "smote": "SMOTE",
    "borderline_smote": "Borderline SMOTE",
    "adasyn": "ADASYN",
    "smote_tomek": "SMOTE and Tomek links",
    "smote_enn": "SMOTE and edited neighbours",
    "squared": "Squared error",
    "absolute": "Absolute error",
    "holdout": "Holdout",
    "kfold": "Cross-validation",
    "group": "By group",
    "time": "By time",
    "oob": "Out of bag",
    "dataset": "On another table",
    "dataset_id": "Table",
    "fixed": "A fixed threshold",
    "f_beta": "The best F-beta",
    "negative_f_beta": "The best F-beta of the other class",
    "youden": "The best separation (Youden)",
    "min_recall": "Find at least a fraction of the cases",
    "min_precision": "Be right in at least a fraction of the flags",
    "alert_rate": "Flag at most a fraction of the rows",
    "cost": "The lowest cost of mistakes",
}


def title(name: str) -> str:
    """The display name of a learner, resampler, method or field. A new one needs no entry."""
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def field_label(path: str) -> str:
    """A request's field as the forms label it."""
    return READING_LABELS.get(path) or TRAINING_LABELS.get(path) or title(path.rpartition(".")[2])


def validation(summary: Mapping[str, Any]) -> str:
    """A report's `validation` as a phrase, such as "by time in “day”, 5 folds"."""
    parts = [title(summary["method"]).lower()]
    if column := summary.get("column"):
        parts[0] += f" in “{column}”"
    if folds := summary.get("folds"):
        parts.append(f"{folds} folds")
    if (repeats := summary.get("repeats") or 1) > 1:
        parts.append(f"{repeats} repeats")
    if summary.get("group_duplicates"):
        parts.append("equal rows kept together")
    return ", ".join(parts)


def threshold_goal(goal: Mapping[str, Any], positive: object, labels: Sequence[object]) -> str:
    """One sentence on what a report's `threshold_choice` was chosen for."""
    match goal["method"]:
        case "fixed":
            return "The threshold was given in the request."
        case "f_beta" | "negative_f_beta" as method:
            label = positive if method == "f_beta" else labels[1 - labels.index(positive)]
            aim = f"for the best F{goal['beta']:g}, a balance of recall and precision for “{label}”"
        case "youden":
            aim = "for the largest difference between recall and the false alarm rate"
        case "min_recall":
            aim = f"to find at least {goal['value'] * 100:g}% of the rows that are “{positive}”"
        case "min_precision":
            aim = f"so that at least {goal['value'] * 100:g}% of the flagged rows are “{positive}”"
        case "alert_rate":
            aim = f"to flag at most {goal['value'] * 100:g}% of the rows"
        case "cost":
            aim = (
                f"for the lowest cost, at {goal['false_positive']:g} for a false alarm and "
                f"{goal['false_negative']:g} for a miss"
            )
        case later_method:
            aim = f"for the goal {later_method!r}"
    return f"The threshold was chosen {aim}."


def fold_thresholds(threshold: float | None, of_folds: Iterable[float | None]) -> str:
    """A note if a report's counts used each fold's own threshold, as release 0.1.0 did."""
    own = [each for each in of_folds if each is not None]
    if all(each == threshold for each in own):
        return ""
    span = " to ".join(dict.fromkeys(f"{end:.4g}" for end in (min(own), max(own))))
    return f"The counts are at each fold's own threshold ({span}), not at the model's."


def objective(choice: Mapping[str, Any]) -> str:
    """An objective as a phrase, such as "Tweedie (power 1.5)"."""
    params = ", ".join(f"{name} {value:g}" for name, value in choice["params"].items())
    return title(choice["name"]) + (f" ({params})" if params else "")


def quantile_coverage(level: float) -> str:
    """What a quantile model's report says, since two of its metrics could be called coverage."""
    return (
        f"The prediction is the {level * 100:g}% quantile, so {level * 100:g}% of the rows should "
        "be at or below it. Interval coverage is another matter: it counts the rows inside the "
        "90% prediction interval, whatever the quantile."
    )


def within_folds(task: str) -> str:
    """What a report says when its headline is measured within folds of groups or periods."""
    if task == "regression":
        subject = "R² and the other comparisons with chance are"
    else:
        subject = "ROC AUC, balanced accuracy and the other comparisons with chance are"
    return f"{subject} measured within each fold, so differences between folds do not count."


def monitor_verdict(report: Mapping[str, Any]) -> str:
    """One sentence on whether a monitor needs attention. It claims only what was checked."""
    if alerts := report["alerts"]:
        return f"Needs attention: {_joined(_findings(alerts))}."
    if not report["predictions"]:
        return "There is nothing to judge, as no predictions were logged in this period."
    own = [each for each in report["models"] if each["model_id"] == report["report_model_id"]]
    if not own:
        return "There is nothing to judge, as this model made no predictions in this period."
    n_rows, n_labelled = own[0]["predictions"], own[0]["labelled"]
    drift = f"no overall or recent drift was found in {_counted(n_rows, 'prediction')}"
    if not report["drift"]:
        drift = "drift cannot be measured"
    if not n_labelled:
        performance = "no outcomes are in"
    elif not report["training"]:
        performance = "there is no training report to compare the outcomes with"
    else:
        performance = f"no drop in performance in {_counted(n_labelled, 'outcome')}"
        performance += "" if report["drift"] else " was found"
    if not (report["drift"] or (n_labelled and report["training"])):
        return f"There is nothing to judge, as {drift} and {performance}."
    so_far = " so far" if (n_labelled or n_rows) < _FEW_ROWS else ""
    return f"Nothing needs attention{so_far}: {drift}, and {performance}."


def _findings(alerts: Sequence[Mapping[str, Any]]) -> list[str]:
    columns = [f"“{alert['column']}”" for alert in alerts if alert["code"] == "input_drift"]
    drifted = f"{_joined(columns)} {'have' if columns[1:] else 'has'} drifted"
    if len(columns) > _MAX_NAMED_COLUMNS:
        drifted = f"{len(columns)} columns have drifted"
    findings = _FINDINGS | {"input_drift": drifted}
    codes = dict.fromkeys(alert["code"] for alert in alerts)
    return [findings.get(code) or title(code).lower() for code in codes]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _joined(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
