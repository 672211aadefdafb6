"""Joins the warnings of a dataset and of a training on it, so that no column is warned of twice."""

from collections.abc import Iterable

from woodlot.errors import Notice
from woodlot.training import Plan
from woodlot_service.errors import WarningItem, as_warnings

_REASONS_FOR_TEXT = ("identifier", "nested_values", "empty_column")
"""A dataset's warnings that say that a column is left out of training, and why."""


def training_warnings(
    plan: Plan, notices: Iterable[Notice], *, after: Iterable[WarningItem]
) -> list[WarningItem]:
    # An identifier named in `features` is not left out, and the run has its own warning for it.
    earlier = [
        warning
        for warning in after
        if warning["code"] != "identifier" or warning["column"] not in plan.schema.names
    ]
    explained = {warning["column"] for warning in earlier if warning["code"] in _REASONS_FOR_TEXT}
    news = [each for each in notices if each.code != "text_column" or each.column not in explained]
    return as_warnings(news, after=earlier)
