"""`POST /predict`: parses JSON rows or a table file, and writes the result as JSON or CSV."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from fastapi import APIRouter, Depends, Request, Response
from pydantic_core import from_json

from woodlot.base.errors import InputError, without_training_values
from woodlot.base.warnings import unique_warnings
from woodlot.explain.contributions import Explanation
from woodlot.schema.tables import json_cell, rename_kept_columns
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body, IncomingBody, SizeLimit, take_long_rows
from woodlot_service.http.fields import TextFields, from_text, repeated_field, validate
from woodlot_service.http.openapi import (
    EXAMPLE_CSV,
    EXAMPLE_MODEL_ID,
    PREDICTION_HEADERS,
    csv_alternative,
    error_responses,
    file_body,
    form_body,
    json_body,
    request_body,
)
from woodlot_service.http.query import QueryFields
from woodlot_service.http.replies import JsonList, Reply, csv_reply, json_reply, wants_csv
from woodlot_service.keys import KeyScope, may_read
from woodlot_service.predictions.requests import PredictionRequest, PredictionResult
from woodlot_service.predictions.schemas import PredictBody, PredictFile, Predictions
from woodlot_service.predictions.scoring import CurrentScorer
from woodlot_service.settings import Settings

router = APIRouter(tags=["predictions"])

_EXAMPLES = {
    "One row": {"model_id": EXAMPLE_MODEL_ID, "rows": [{"months": 2, "plan": "monthly"}]},
    "A threshold and a kept column": {
        "model_id": EXAMPLE_MODEL_ID,
        "rows": [{"customer": "A-17", "months": 20, "plan": "yearly"}],
        "threshold": 0.3,
        "keep": ["customer"],
    },
    "An explanation": {
        "model_id": EXAMPLE_MODEL_ID,
        "rows": [{"months": 2, "plan": "monthly"}],
        "explain": True,
    },
    "Reasons": {
        "model_id": EXAMPLE_MODEL_ID,
        "rows": [{"months": 2, "plan": "monthly"}],
        "reasons": 2,
    },
}


@router.post(
    "/predict",
    response_model=Predictions,
    responses=csv_alternative(*PREDICTION_HEADERS) | error_responses(404, 409, 413, 429),
    openapi_extra=request_body(
        json_body(PredictBody, _EXAMPLES)
        | form_body(PredictFile, {"model_id": EXAMPLE_MODEL_ID})
        | file_body(EXAMPLE_CSV)
    ),
)
async def predict(
    scorer: CurrentScorer,
    query: Annotated[TextFields, Depends(QueryFields(PredictFile))],
    request: Request,
) -> Response:
    """Score JSON rows, or a table file with `?model_id=`. `Accept: text/csv` returns CSV."""
    # With ?model_id=, a body that starts like a JSON object may still be a JSON Lines file.
    limit: SizeLimit = "max_upload_mb" if "model_id" in dict(query) else "max_json_mb"
    write = _write_csv if wants_csv(request) else partial(_write_json, request.auth)
    async with IncomingBody(request, scorer.service, limit, or_file=True) as body:
        return await scorer.respond(body, partial(_parse, query, write))


def _parse(
    query: TextFields,
    write: Callable[[PredictionResult], Reply],
    settings: Settings,
    body: Body,
) -> PredictionRequest:
    options = from_text(PredictFile, [*query, *body.fields])
    # With ?model_id=, an object without a `rows` list is a row of a JSON Lines file.
    if body.is_object_with_rows() if "model_id" in options else body.opens_as_object():
        fields = body.json(settings, limits_of(settings, "max_prediction_rows"))
        for name, value in options.items():
            if fields.setdefault(name, value) != value:
                raise repeated_field(name)
        long_rows = take_long_rows(fields)
        sent = validate(PredictBody, fields)
        rows = long_rows.chunks if long_rows else lambda: [sent.rows]
        return PredictionRequest(sent, rows, write)
    if "model_id" not in options:
        raise InputError(
            "missing_field",
            "send a JSON object with 'model_id' and 'rows', or a table file with ?model_id=",
        )
    return PredictionRequest(validate(PredictFile, options), None, write)


def _write_json(granted: KeyScope, result: PredictionResult) -> Reply:
    (model_id, model), options, scored, warnings, kept, row_numbers, explained = result
    reply: dict[str, Any] = {"model_id": model_id, "predictions": scored.predictions}
    if scored.rates is not None:
        reply["rates"] = scored.rates
    if scored.lower is not None:
        reply |= {"lower": scored.lower, "upper": scored.upper}
    if scored.probabilities is not None:
        reply |= {"classes": model.target.classes, "probabilities": scored.probabilities}
    if scored.scores is not None:
        reply |= {
            "positive_class": model.target.positive_class,
            "scores": scored.scores,
            "threshold": scored.threshold,
        }
    if scored.probabilities is not None and scored.threshold is None:
        reply["decision_rule"] = model.decision_rule
    if options.explain:
        explanations = chain.from_iterable(part.explanations() for part, _ in explained)
        reply["explanations"] = list(map(_explanation_fields, explanations))
    if options.reasons:
        reply["reasons"] = [
            [reason | {"value": json_cell(reason["value"])} for reason in row]
            for part, cells in explained
            for row in part.reasons(options.reasons, cells)
        ]
        reply["explanation_scale"] = model.explainer.scale
    if kept:
        reply["kept"] = JsonList(kept)
    if row_numbers is not None:
        reply["row_numbers"] = row_numbers
    if not may_read(granted):  # A warning may end in a category or a range from training.
        warnings = [
            item | {"message": without_training_values(item["message"])} for item in warnings
        ]
    return json_reply(reply | {"warnings": unique_warnings(warnings)})


def _write_csv(result: PredictionResult) -> Reply:
    (_, model), options, scored, _, kept, row_numbers, explained = result
    columns: dict[str, Any] = model.result_columns(scored)
    for part, cells in explained:
        flat = part.flat_columns(cells, reasons=options.reasons, explain=options.explain)
        for name, values in flat.items():
            columns.setdefault(name, []).extend(_python_values(values))
    if row_numbers is not None:
        columns["row_number"] = row_numbers
    rows: Iterator[tuple[Any, ...]] = zip(*map(_python_values, columns.values()), strict=True)
    names = list(columns)
    if kept:
        kept_rows = chain.from_iterable(map(from_json, kept))
        rows = ((*kept_row.values(), *row) for kept_row, row in zip(kept_rows, rows, strict=True))
        names = rename_kept_columns(list(from_json(kept[0])[0]), columns) + names
    return csv_reply(names, rows, result.headers())


def _python_values(column: Any) -> Any:
    if isinstance(column, pa.Array):
        return column.to_pylist()
    return map(column.item, range(len(column))) if isinstance(column, np.ndarray) else column


def _explanation_fields(explanation: Explanation) -> dict[str, Any]:
    fields = dict(vars(explanation))
    if explanation.words is None:
        del fields["words"]
    if factors := explanation.factors:
        fields["factors"] = factors
    return {"class": fields.pop("label")} | fields
