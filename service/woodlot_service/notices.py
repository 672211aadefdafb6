"""The core's notices as warnings, in the form that is stored and sent."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NotRequired

from typing_extensions import TypedDict

if TYPE_CHECKING:
    from woodlot.errors import Notice


class WarningItem(TypedDict):
    """Something to know about a result that was still produced."""

    code: str
    message: str
    column: NotRequired[str]


CLASS_COSTS = WarningItem(
    code="class_costs",
    message="this model picks each label before calibration, so that class costs keep their "
    "effect; a label need not be the class with the highest probability",
)
"""For scored tables, which have no place for the field `decision_rule`."""


def as_warnings(
    notices: Iterable["Notice"], *, after: Iterable[WarningItem] = ()
) -> list[WarningItem]:
    """Earlier warnings followed by the notices, each said once."""
    warnings = list(after)
    for notice in notices:
        warning = WarningItem(code=notice.code, message=notice.message)
        if notice.column is not None:
            warning["column"] = notice.column
        if warning not in warnings:
            warnings.append(warning)
    return warnings
