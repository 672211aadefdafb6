"""/predict"""

from collections.abc import Callable, Sequence
from functools import partial

from fastapi import APIRouter, Request, Response

from woodlot.base.errors import InputError
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body, IncomingBody, SizeLimit, query_items, take_long_rows
from woodlot_service.http.fields import from_text, repeated_field, validate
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
from woodlot_service.http.replies import Reply, wants_csv
from woodlot_service.http.state import CurrentService
from woodlot_service.predictions import replies, scoring
from woodlot_service.predictions.schemas import PredictBody, PredictFile, Predictions
from woodlot_service.predictions.scoring import Answer, Question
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
}


@router.post(
    "/predict",
    response_model=Predictions,
    responses=csv_alternative(*PREDICTION_HEADERS) | error_responses(404, 409, 413, 429),
    openapi_extra=request_body(
        json_body(PredictBody, _EXAMPLES)
        | form_body(PredictFile, {"model_id": EXAMPLE_MODEL_ID})
        | file_body(EXAMPLE_CSV),
        query=PredictFile,
    ),
)
async def predict(service: CurrentService, request: Request) -> Response:
    """Score JSON rows, or a table file with `?model_id=`. `Accept: text/csv` returns CSV."""
    query = query_items(request)
    # With ?model_id=, even a body that opens as an object may be a file, of JSON Lines.
    limit: SizeLimit = "max_upload_mb" if "model_id" in dict(query) else "max_json_mb"
    write = replies.as_csv if wants_csv(request) else partial(replies.as_json, request.auth)
    async with IncomingBody(request, service, limit, or_file=True) as body:
        return await scoring.respond(service, body, partial(_read, query, write))


def _read(
    query: Sequence[tuple[str, str]],
    write: Callable[[Answer], Reply],
    settings: Settings,
    body: Body,
) -> Question:
    options = from_text(PredictFile, [*query, *body.fields])
    # With ?model_id=, other objects are the rows of a file of JSON Lines.
    if body.is_object_with_rows() if "model_id" in options else body.opens_as_object():
        fields = body.json(settings, limits_of(settings, "max_prediction_rows"))
        for name, value in options.items():
            if fields.setdefault(name, value) != value:
                raise repeated_field(name)
        long_rows = take_long_rows(fields)
        asked = validate(PredictBody, fields)
        return Question(asked, long_rows.chunks if long_rows else lambda: [asked.rows], write)
    if "model_id" not in options:
        raise InputError(
            "missing_field",
            "send a JSON object with 'model_id' and 'rows', or a table file with ?model_id=",
        )
    return Question(validate(PredictFile, options), None, write)
