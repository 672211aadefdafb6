"""/predict"""

from functools import partial

from fastapi import APIRouter, Request, Response

from woodlot_service.http import examples
from woodlot_service.http.bodies import IncomingBody, SizeLimit, query_items
from woodlot_service.http.description import (
    PREDICTION_HEADERS,
    csv_alternative,
    file_body,
    form_body,
    json_body,
    problems,
    request_forms,
)
from woodlot_service.http.replies import wants_csv
from woodlot_service.http.state import CurrentService
from woodlot_service.predictions import replies, scoring
from woodlot_service.predictions.schemas import PredictBody, PredictFile, Predictions

router = APIRouter(tags=["predictions"])

_EXAMPLES = {
    "One row": {"model_id": examples.MODEL_ID, "rows": [{"months": 2, "plan": "monthly"}]},
    "A threshold and a kept column": {
        "model_id": examples.MODEL_ID,
        "rows": [{"customer": "A-17", "months": 20, "plan": "yearly"}],
        "threshold": 0.3,
        "keep": ["customer"],
    },
    "An explanation": {
        "model_id": examples.MODEL_ID,
        "rows": [{"months": 2, "plan": "monthly"}],
        "explain": True,
    },
}


@router.post(
    "/predict",
    response_model=Predictions,
    responses=csv_alternative(*PREDICTION_HEADERS) | problems(404, 409, 413),
    openapi_extra=request_forms(
        json_body(PredictBody, _EXAMPLES)
        | form_body(PredictFile, {"model_id": examples.MODEL_ID})
        | file_body(examples.CSV),
        query=PredictFile,
    ),
)
async def predict(service: CurrentService, request: Request) -> Response:
    """Score JSON rows, or a table file with `?model_id=`. `Accept: text/csv` returns CSV."""
    query = query_items(request)
    # With ?model_id=, even a body that opens as an object may be a file, of JSON Lines.
    limit: SizeLimit = "max_upload_mb" if "model_id" in dict(query) else "max_json_mb"
    async with IncomingBody(request, service.settings, limit, or_file=True) as body:
        read = partial(scoring.read_request, service.settings, body, query)
        write = replies.as_csv if wants_csv(request) else partial(replies.as_json, request.auth)
        return await scoring.respond(service, await scoring.read_soon(body, read), body, write)
