"""A prediction's request and result, whichever protocol it came by.

A protocol supplies a `RequestParser`, which turns the body into a `PredictionRequest`. That request
carries the function that writes the `PredictionResult` in the protocol's format.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from woodlot.base.arrays import Integers
from woodlot.base.warnings import WarningItem
from woodlot.explain.results import Cells, ExplainedRows
from woodlot.model.trained import ScoredRows
from woodlot_service.http.bodies import Body
from woodlot_service.http.replies import Reply
from woodlot_service.models.cache import ServedModel
from woodlot_service.monitors.watches import Watch, Watches
from woodlot_service.predictions.encoding import RowChunks
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings


class PredictionResult(NamedTuple):
    """The model's output for all the rows of a request."""

    served: ServedModel
    options: PredictOptions
    scored: ScoredRows
    warnings: list[WarningItem]
    kept: list[bytes]
    """The columns to echo, as JSON arrays of consecutive rows."""
    row_numbers: Integers | None = None
    explained: Sequence[tuple[ExplainedRows, Cells]] = ()
    """Each chunk's contributions, with the cells that its reasons quote."""

    def headers(self) -> dict[str, str]:
        """The model's id and the warning codes, for a reply whose body has no field for them."""
        (model_id, model), codes = self.served, [warning["code"] for warning in self.warnings]
        if model.decision_rule == "class_costs" and self.scored.threshold is None:
            codes.append("class_costs")
        listed = ", ".join(dict.fromkeys(codes))
        return {"Woodlot-Model": model_id} | ({"Woodlot-Warnings": listed} if listed else {})


class PredictionRequest(NamedTuple):
    """A parsed request."""

    options: PredictOptions
    rows: RowChunks | None
    """None if the body is a table file."""
    write: Callable[[PredictionResult], Reply]


RequestParser = Callable[[Settings, Body], PredictionRequest]
"""A parser may be sent to a request process, so it must be picklable."""


def watches_of(watches: Watches, options: PredictOptions, served: ServedModel) -> tuple[Watch, ...]:
    return watches.of(options.model_id, served.id) if options.log else ()


def warning_codes(warnings: list[WarningItem]) -> list[str]:
    return list({warning["code"] for warning in warnings}) if warnings else []
