"""An Open Inference Protocol request as a prediction request, and the answer in its terms."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from pydantic_core import to_json

from woodlot.base.errors import InputError
from woodlot.schema import Label, Task
from woodlot.schema.tables import require_distinct_names
from woodlot_service.backend import limits_of
from woodlot_service.http.bodies import Body, read_json
from woodlot_service.http.fields import suggest, validate
from woodlot_service.http.replies import Reply, json_reply
from woodlot_service.predictions.replies import headers_of
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.predictions.scoring import Answer, Question
from woodlot_service.protocols.columns import rows_of_columns
from woodlot_service.protocols.tensors import Datatype, Tensor, TensorMetadata, write_tensor
from woodlot_service.settings import Settings

JSON_LENGTH = "Inference-Header-Content-Length"

_LABEL_TYPES: dict[frozenset[type], Datatype] = {
    frozenset([bool]): "BOOL",
    frozenset([int]): "INT64",
    frozenset([float]): "FP64",
    frozenset([int, float]): "FP64",
}
"""A tensor has one type, so labels of any other kinds are all sent as text."""


class InferenceParameters(BaseModel):
    threshold: float | None = Field(None, ge=0, le=1, description="As for `POST /predict`.")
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
    model_version: str = Field(description="The model's id, also when an alias was asked.")
    id: str | None = None
    parameters: dict[str, Any] = Field(
        description="`classes` as JSON text, and `threshold` or `decision_rule`."
    )
    outputs: list[Tensor]


def describe_outputs(task: Task, classes: Sequence[Label] | None) -> list[TensorMetadata]:
    datatype = _LABEL_TYPES.get(frozenset(map(type, classes or [0.0])), "BYTES")
    outputs = [TensorMetadata(name="prediction", datatype=datatype, shape=[-1])]
    if classes:
        shape = [-1, len(classes)]
        outputs.append(TensorMetadata(name="probabilities", datatype="FP64", shape=shape))
    if task == "binary":
        outputs.append(TensorMetadata(name="score", datatype="FP64", shape=[-1]))
    return outputs


def read_request(
    name: str, reference: str, json_length: int | None, settings: Settings, body: Body
) -> Question:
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
    options = PredictOptions(model_id=reference, threshold=request.options.threshold)
    return Question(options, rows_of_columns(columns), partial(_write_reply, name, request))


def _write_reply(name: str, request: InferenceRequest, answer: Answer) -> Reply:
    target, scored = answer.served.model.target, answer.scored
    datatypes = {each.name: each.datatype for each in describe_outputs(target.task, target.classes)}
    predictions = scored.predictions
    if datatypes["prediction"] == "BYTES":
        predictions = [p if isinstance(p, str) else to_json(p).decode() for p in predictions]
    values = {
        "prediction": predictions,
        "probabilities": scored.probabilities,
        "score": scored.scores,
    }
    outputs, binaries = [], []
    for wanted in request.outputs or [RequestedOutput(name=each) for each in datatypes]:
        if wanted.name not in datatypes:
            message = f"unknown output {wanted.name!r:.100}{suggest(wanted.name, list(datatypes))}"
            raise InputError("invalid_field", message)
        own_choice = wanted.parameters.binary_data if wanted.parameters else None
        is_binary = request.options.binary_data_output if own_choice is None else own_choice
        output, binary = write_tensor(
            wanted.name,
            datatypes[wanted.name],
            np.asarray(values[wanted.name]),
            is_binary=is_binary,
        )
        outputs.append(output)
        binaries.append(binary)
    classes = to_json(target.classes).decode() if target.classes else None
    parameters = {"classes": classes, "threshold": scored.threshold}
    if target.classes and scored.threshold is None:
        parameters["decision_rule"] = answer.served.model.decision_rule
    reply = {
        "model_name": name,
        "model_version": answer.served.id,
        "id": request.id,
        "parameters": _given(parameters),
        "outputs": outputs,
    }
    as_json = json_reply(_given(reply), headers_of(answer))
    if not any(binaries):
        return as_json
    text = b"".join(as_json.chunks())
    headers = {**as_json.headers, JSON_LENGTH: str(len(text))}
    return Reply(iter([text, *binaries]), "application/octet-stream", headers)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """The protocol has no null."""
    return {name: value for name, value in fields.items() if value is not None}
