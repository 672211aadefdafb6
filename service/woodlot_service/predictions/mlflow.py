"""`POST /models/{id}/invocations`: the request formats of MLflow's scoring server."""

from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from woodlot.base.errors import InputError
from woodlot.schema import Label
from woodlot.schema.tables import require_distinct_names
from woodlot_service.http.bodies import Body, IncomingBody, read_json, take_long_rows
from woodlot_service.http.fields import validate
from woodlot_service.http.openapi import (
    EXAMPLE_CSV,
    PREDICTION_HEADERS,
    json_body,
    protocol_errors,
    reply_headers,
    request_body,
)
from woodlot_service.http.replies import Reply, json_reply
from woodlot_service.predictions.encoding import RowChunks, rows_of_columns, rows_of_lists
from woodlot_service.predictions.requests import PredictionRequest, PredictionResult
from woodlot_service.predictions.schemas import PredictFile, PredictOptions
from woodlot_service.predictions.scoring import CurrentScorer
from woodlot_service.settings import Settings


class MlflowError(BaseModel):
    error_code: str
    message: str


router = APIRouter(tags=["MLflow"], responses=protocol_errors(MlflowError))

_OBJECT_FORMATS = ("dataframe_records", "instances", "inputs")
_FORMATS = ("dataframe_split", *_OBJECT_FORMATS)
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

    def rows(self) -> RowChunks:
        require_distinct_names(self.columns)
        return rows_of_lists(self.columns, self.data)


class InvocationParams(BaseModel):
    model_config = ConfigDict(extra="forbid")

    threshold: float | None = Field(None, ge=0, le=1, description="As for `POST /predict`.")
    predict_method: Literal["predict", "predict_proba"] = "predict"


class InvocationRequest(BaseModel):
    """Give exactly one of the four input formats. Columns are matched by name."""

    dataframe_split: DataFrameSplit | None = None
    dataframe_records: list[Any] | None = None
    instances: list[Any] | dict[str, Any] | None = None
    inputs: list[Any] | dict[str, Any] | None = None
    params: InvocationParams | None = None

    def rows(self) -> RowChunks:
        given = [table for format in _FORMATS if (table := getattr(self, format)) is not None]
        match given:
            case [DataFrameSplit() as frame]:
                return frame.rows()
            case [dict() as columns] if any(isinstance(cells, list) for cells in columns.values()):
                lists = {
                    name: cells if isinstance(cells, list) else [cells]
                    for name, cells in columns.items()
                }
                return rows_of_columns(lists)
            case [dict() as row]:
                return lambda: [[row]]
            case [[]]:
                raise InputError("invalid_field", "there are no rows; send at least 1")
            case [rows] if all(isinstance(row, dict) for row in rows):
                return lambda: [rows]
            case [_]:
                message = "name the columns: send each row as an object, or use 'dataframe_split'"
                raise InputError("invalid_rows", message)
        raise InputError("invalid_field", f"give exactly one of {', '.join(_FORMATS)}")


class InvocationResponse(BaseModel):
    predictions: list[Label] | list[list[float]]


@router.post(
    "/models/{id}/invocations",
    response_model=InvocationResponse,
    responses={200: reply_headers(*PREDICTION_HEADERS)},
    openapi_extra=request_body(
        json_body(InvocationRequest, _EXAMPLES)
        | {"text/csv": {"schema": {"type": "string"}, "example": EXAMPLE_CSV}}
    ),
)
async def mlflow_invoke(scorer: CurrentScorer, request: Request, id: str) -> Response:
    """Score JSON or CSV as MLflow's clients send it."""
    async with IncomingBody(request, scorer.service, "max_json_mb", or_file=True) as body:
        return await scorer.respond(body, partial(_parse, id))


def _parse(model_id: str, settings: Settings, body: Body) -> PredictionRequest:
    if not body.opens_as_object():
        # The reply has no row numbers, so no row may be skipped.
        options = PredictFile(model_id=model_id, keep_all_rows=True)
        return PredictionRequest(options, None, partial(_write, InvocationParams()))
    fields = read_json(body.mapped(), settings, rows_in=_OBJECT_FORMATS, allow_nan=True)
    long_rows = next(filter(None, (take_long_rows(fields, format) for format in _FORMATS)), None)
    sent = validate(InvocationRequest, fields)
    params, rows = sent.params or InvocationParams(), sent.rows()
    return PredictionRequest(
        PredictOptions(model_id=model_id, threshold=params.threshold),
        long_rows.chunks if long_rows else rows,
        partial(_write, params),
    )


def _write(params: InvocationParams, result: PredictionResult) -> Reply:
    if params.predict_method == "predict":
        return json_reply({"predictions": result.scored.predictions}, result.headers())
    if result.scored.probabilities is None:
        raise InputError("not_a_classifier", "a regression model has no probabilities")
    return json_reply({"predictions": result.scored.probabilities}, result.headers())
