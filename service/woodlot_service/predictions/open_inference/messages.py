"""Reads an inference request as a `PredictionRequest`, and writes its response."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from pydantic_core import to_json

from woodlot.base.errors import InputError
from woodlot.batch.predict import Coverage
from woodlot.schema import Label, Task
from woodlot.schema.tables import require_distinct_names
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body, read_json
from woodlot_service.http.fields import suggest, validate
from woodlot_service.http.replies import Reply, json_reply
from woodlot_service.predictions.encoding import rows_of_columns
from woodlot_service.predictions.open_inference.tensors import (
    Datatype,
    Tensor,
    TensorMetadata,
    write_tensor,
)
from woodlot_service.predictions.requests import PredictionRequest, PredictionResult
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

_LABEL_TYPES: dict[frozenset[type], Datatype] = {
    frozenset([bool]): "BOOL",
    frozenset([int]): "INT64",
    frozenset([float]): "FP64",
    frozenset([int, float]): "FP64",
}
"""A tensor has one type, so any other mix of label types is sent as text."""


class InferenceParameters(BaseModel):
    threshold: float | None = Field(None, ge=0, le=1, description="As for `POST /predict`.")
    interval: Coverage = None
    binary_data_output: bool = False


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str
    parameters: OutputParameters | None = None


class InferenceRequest(BaseModel):
    """Clients add fields and parameters of their own, so unknown ones are ignored."""

    id: str | None = None
    parameters: InferenceParameters | None = None
    inputs: list[Tensor] = Field(min_length=1, description="One for each column.")
    outputs: list[RequestedOutput] | None = Field(None, description="By default, all.")

    @property
    def options(self) -> InferenceParameters:
        return self.parameters or InferenceParameters()


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str = Field(description="The model's id, even if an alias was requested.")
    id: str | None = None
    parameters: dict[str, Any] = Field(
        description="`classes` as JSON text, and `threshold` or `decision_rule`."
    )
    outputs: list[Tensor]


def describe_outputs(
    task: Task, classes: Sequence[Label] | None, *, has_rates: bool, has_bounds: bool = False
) -> list[TensorMetadata]:
    datatype = _LABEL_TYPES.get(frozenset(map(type, classes or [0.0])), "BYTES")
    outputs = [TensorMetadata(name="prediction", datatype=datatype, shape=[-1])]
    if classes:
        shape = [-1, len(classes)]
        outputs.append(TensorMetadata(name="probabilities", datatype="FP64", shape=shape))
    names = ["score"] * (task == "binary") + ["rate"] * has_rates + ["lower", "upper"] * has_bounds
    return outputs + [TensorMetadata(name=name, datatype="FP64", shape=[-1]) for name in names]


def parse_request(
    name: str, reference: str, json_length: int | None, settings: Settings, body: Body
) -> PredictionRequest:
    """Parse the JSON part of the body, and the binary tensor data that follows it."""
    with body.open() as content:
        text = content.read(None if json_length is None else min(json_length, body.size))
        request = validate(InferenceRequest, read_json(text, settings, allow_nan=True))
        require_distinct_names([tensor.name for tensor in request.inputs])
        n_rows = max(tensor.n_rows for tensor in request.inputs)
        limits_of(settings, "max_prediction_rows").check_rows(n_rows)
        n_declared = sum(tensor.binary_size or 0 for tensor in request.inputs)
        if n_declared != (n_sent := body.size - len(text)):
            message = f"the inputs declare {n_declared} bytes of binary data, but {n_sent} follow"
            raise InputError("invalid_field", message)
        columns = {
            tensor.name: tensor.cells(content.read(tensor.binary_size or 0))
            for tensor in request.inputs
        }
    sent = request.options
    options = PredictOptions(model_id=reference, threshold=sent.threshold, interval=sent.interval)
    return PredictionRequest(
        options, rows_of_columns(columns), partial(_write_reply, name, request)
    )


def _write_reply(name: str, request: InferenceRequest, result: PredictionResult) -> Reply:
    target, scored = result.served.model.target, result.scored
    has_rates, has_bounds = scored.rates is not None, scored.lower is not None
    offered = describe_outputs(
        target.task, target.classes, has_rates=has_rates, has_bounds=has_bounds
    )
    datatypes = {output.name: output.datatype for output in offered}
    predictions = scored.predictions
    if datatypes["prediction"] == "BYTES":
        predictions = [
            label if isinstance(label, str) else to_json(label).decode() for label in predictions
        ]
    values = {
        "prediction": predictions,
        "probabilities": scored.probabilities,
        "score": scored.scores,
        "rate": scored.rates,
        "lower": scored.lower,
        "upper": scored.upper,
    }
    outputs, binaries = [], []
    for requested in request.outputs or [RequestedOutput(name=output) for output in datatypes]:
        if requested.name not in datatypes:
            message = (
                f"unknown output {requested.name!r:.100}{suggest(requested.name, list(datatypes))}"
            )
            raise InputError("invalid_field", message)
        binary_choice = requested.parameters.binary_data if requested.parameters else None
        is_binary = request.options.binary_data_output if binary_choice is None else binary_choice
        output, binary = write_tensor(
            requested.name,
            datatypes[requested.name],
            np.asarray(values[requested.name]),
            is_binary=is_binary,
        )
        outputs.append(output)
        binaries.append(binary)
    classes = to_json(target.classes).decode() if target.classes else None
    parameters = {"classes": classes, "threshold": scored.threshold}
    if target.classes and scored.threshold is None:
        parameters["decision_rule"] = result.served.model.decision_rule
    reply = {
        "model_name": name,
        "model_version": result.served.id,
        "id": request.id,
        "parameters": _without_nulls(parameters),
        "outputs": outputs,
    }
    as_json = json_reply(_without_nulls(reply), result.headers())
    if not any(binaries):
        return as_json
    text = b"".join(as_json.chunks())
    headers = {**as_json.headers, JSON_LENGTH_HEADER: str(len(text))}
    return Reply(iter([text, *binaries]), "application/octet-stream", headers)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that are None, because the protocol has no null."""
    return {name: value for name, value in fields.items() if value is not None}
