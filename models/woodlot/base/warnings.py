"""Warnings: things that a user should know about a result that was still produced.

A warning is data. Functions return warnings beside their results, and the service stores and sends
them as they are. Only the library's public methods turn them into Python warnings.
"""

import inspect
import warnings
from collections.abc import Iterable
from typing import Literal, NotRequired

from typing_extensions import TypedDict

# The manual's table of warnings explains each code. A test compares the two.
WarningCode = Literal[
    # Reading a file
    "guessed_encoding",
    "guessed_delimiter",
    "several_sheets",
    "merged_cells",
    "rounded_digits",
    "index_column",
    "stored_values",
    "nested_values",
    "title",
    "footer",
    "no_header",
    "doubtful_header",
    "second_header",
    "unnamed_column",
    "short_rows",
    "blank_rows",
    "dashed_rows",
    "repeated_header",
    "units_row",
    "totals_row",
    "possible_totals_row",
    # Inferring column types
    "ambiguous_number",
    "ambiguous_date",
    "ambiguous_year",
    "stray_values",
    "censored_values",
    "sentinel_values",
    "serial_dates",
    "digit_codes",
    "case_variants",
    "na_category",
    "duration",
    "identifier",
    "empty_column",
    # Planning a job
    "text_column",
    "task_inferred",
    "task_changed",
    "missing_target",
    "zero_weight",
    "zero_exposure",
    "outside_objective",
    "parameter_unused",
    "rare_class",
    "identifier_feature",
    "target_leak",
    "duplicate_rows",
    "resampled_dataset",
    "training_rows",
    "training_dataset",
    "column_absent",
    "inputs_not_logged",
    # Fitting and scoring
    "time_limit_reached",
    "candidate_failed",
    "not_converged",
    "impossible_rates",
    "rows_never_out_of_bag",
    "calibration_simplified",
    "shifted_probabilities",
    "threshold_not_met",
    "few_positives",
    "class_absent",
    # Resampling
    "k_lowered",
    "rows_copied",
    "no_borderline_rows",
    "fewer_rows",
    "class_not_cleaned",
    "identical_rows",
    # Importing a model
    "unnamed_categories",
    "all_iterations",
    # Serving
    "unseen_category",
    "unexpected_missing",
    "out_of_range",
    "sampled_explanation",
    "class_costs",
    "inputs_changed",
    "outputs_changed",
    # Monitoring
    "unmatched_keys",
    "resent_outcomes",
    "several_models",
    "no_reference",
    "no_training_report",
    "unweighted_metrics",
    "logged_column",
]


class WarningItem(TypedDict):
    """Something to know about a result that was still produced."""

    code: str
    message: str
    column: NotRequired[str]


class WoodlotWarning(UserWarning):
    """The category of every warning that the library emits."""


def warn(code: WarningCode, message: str, column: str | None = None) -> WarningItem:
    """Build a warning for the caller to return. Nothing is emitted."""
    warning = WarningItem(code=code, message=message)
    if column is not None:
        warning["column"] = column
    return warning


def unique_warnings(items: Iterable[WarningItem]) -> list[WarningItem]:
    """Drop repeated warnings, and keep the order of the rest."""
    return list(
        {(item["code"], item["message"], item.get("column")): item for item in items}.values()
    )


def emit_warnings(items: Iterable[WarningItem]) -> None:
    """Emit each as a `WoodlotWarning` that points at the caller's nearest line outside Woodlot."""
    stacklevel, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("woodlot."):
        stacklevel, frame = stacklevel + 1, frame.f_back
    for item in unique_warnings(items):
        warnings.warn(item["message"], WoodlotWarning, stacklevel=stacklevel)
