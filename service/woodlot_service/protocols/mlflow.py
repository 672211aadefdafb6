"""/models/{id}/invocations: the bodies of MLflow's scoring server."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from woodlot.errors import InputError
from woodlot.schema import Label
from woodlot.schema.names import require_distinct_names
from woodlot_service.http import examples
from woodlot_service.http.bodies import Body, IncomingBody, read_json
from woodlot_service.http.description import (
    PREDICTION_HEADERS,
    foreign_errors,
    json_body,
    reply_headers,
    request_forms,
)
from woodlot_service.http.fields import validate
from woodlot_service.http.problems import MlflowError
from woodlot_service.http.replies import json_reply
from woodlot_service.http.state import CurrentService
from woodlot_service.predictions import scoring
from woodlot_service.predictions.encoding import Rows
from woodlot_service.predictions.replies import headers_of
from woodlot_service.predictions.schemas import PredictBody, PredictFile
from woodlot_service.predictions.scoring import Answer
from woodlot_service.protocols.columns import rows_of
from woodlot_service.settings import Settings

router = APIRouter(tags=["MLflow"], responses=foreign_errors(MlflowError))

_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_EXAMPLES = {
    "Split": {"dataframe_split": {"columns": ["months", "plan"], "data": [[2, "monthly"]]}},
    "Records, with probabilities": {
        "dataframe_records": [{"months": 2, "plan": "monthly"}],
        "params": {"predict_method": "predict_proba"},
    },
}


class DataFrameSplit(BaseModel):
    columns: list[str]
    data: list[list[Any]] = Field(fail_fast=True)

    def rows(self) -> Rows:
        require_distinct_names(self.columns)
        for number, cells in enumerate(self.data, 1):
            if len(cells) != len(self.columns):
                message = f"row {number} has {len(cells)} values for {len(self.columns)} columns"
                raise InputError("invalid_rows", message)
        return [dict(zip(self.columns, cells, strict=True)) for cells in self.data]


class InvocationParams(BaseModel):
    model_config = ConfigDict(extra="forbid")

    threshold: float | None = Field(None, ge=0, le=1, description="As for `POST /predict`.")
    predict_method: Literal["predict", "predict_proba"] = "predict"


class InvocationRequest(BaseModel):
    """Exactly one of the four forms. Columns are matched by name, so each form must name them."""

    dataframe_split: DataFrameSplit | None = None
    dataframe_records: list[Any] | None = None
    instances: list[Any] | dict[str, Any] | None = None
    inputs: list[Any] | dict[str, Any] | None = None
    params: InvocationParams | None = None

    def rows(self) -> Rows:
        given = [table for form in _FORMS if (table := getattr(self, form)) is not None]
        match given:
            case [DataFrameSplit() as frame]:
                return frame.rows()
            case [dict() as columns] if any(isinstance(each, list) for each in columns.values()):
                return rows_of({n: c if isinstance(c, list) else [c] for n, c in columns.items()})
            case [dict() as row]:
                return [row]
            case [rows] if all(isinstance(row, dict) for row in rows):
                return list(rows)
            case [_]:
                message = "name the columns: send each row as an object, or use 'dataframe_split'"
                raise InputError("invalid_rows", message)
        raise InputError("invalid_field", f"give exactly one of {', '.join(_FORMS)}")


class InvocationResponse(BaseModel):
    predictions: list[Label] | list[list[float]]


@router.post(
    "/models/{id}/invocations",
    response_model=InvocationResponse,
    responses={200: reply_headers(*PREDICTION_HEADERS)},
    openapi_extra=request_forms(
        json_body(InvocationRequest, _EXAMPLES)
        | {"text/csv": {"schema": {"type": "string"}, "example": examples.CSV}}
    ),
)
async def mlflow_invoke(service: CurrentService, request: Request, id: str) -> Response:
    """Score JSON or CSV as MLflow's clients send it."""
    async with IncomingBody(request, service.settings, "max_json_mb", or_file=True) as body:
        asked, params = await scoring.read_soon(body, partial(_read, service.settings, id, body))
        return await scoring.respond(service, asked, body, partial(_write, params))


def _read(
    settings: Settings, model_id: str, body: Body
) -> tuple[PredictBody | PredictFile, InvocationParams]:
    if not body.opens_as_object():
        # The reply has no row numbers, so its callers match it by position.
        return PredictFile(model_id=model_id, keep_all_rows=True), InvocationParams()
    sent = validate(InvocationRequest, read_json(body.mapped(), settings, allow_nan=True))
    params = sent.params or InvocationParams()
    fields = {"model_id": model_id, "rows": sent.rows(), "threshold": params.threshold}
    return validate(PredictBody, fields), params


def _write(params: InvocationParams, answer: Answer) -> Response:
    predictions = answer.scored.predictions
    if params.predict_method == "predict_proba":
        if answer.scored.probabilities is None:
            raise InputError("not_a_classifier", "a regression model has no probabilities")
        predictions = answer.scored.probabilities.tolist()
    reply = json_reply({"predictions": predictions})
    reply.headers.update(headers_of(answer))
    return reply
