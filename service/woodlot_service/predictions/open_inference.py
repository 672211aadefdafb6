"""`/v2`: the Open Inference Protocol over REST, with its binary tensor extension.

A model's name is its id or an alias, and its only version is its id. Each input tensor is one
column of the table.
"""

import math
import struct
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import BaseModel, Field, NonNegativeInt
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool

from woodlot import __version__
from woodlot.base.arrays import Array
from woodlot.base.errors import InputError
from woodlot.batch.predict import Coverage
from woodlot.schema import Label, Task
from woodlot.schema.tables import require_distinct_names
from woodlot_service.backend import limits_of
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body, IncomingBody, read_json
from woodlot_service.http.fields import suggest, validate
from woodlot_service.http.openapi import (
    PREDICTION_HEADERS,
    json_body,
    protocol_errors,
    reply_headers,
    request_body,
)
from woodlot_service.http.replies import Reply, json_reply
from woodlot_service.http.state import CurrentService
from woodlot_service.models.cache import CurrentModelCache
from woodlot_service.models.store import get_model
from woodlot_service.predictions.encoding import rows_of_columns
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.predictions.scoring import CurrentScorer, PredictionRequest, PredictionResult
from woodlot_service.settings import Settings

Datatype: TypeAlias = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES",
]  # fmt: skip

_STRING_LENGTH = struct.Struct("<I")


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 stands for the number of rows.")


class TensorParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class Tensor(TensorMetadata):
    shape: list[NonNegativeInt]
    parameters: TensorParameters | None = None
    data: list[Any] | None = Field(None, description="Left out where the data is binary.")

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None

    @property
    def n_rows(self) -> int:
        if any(size != 1 for size in self.shape[1:]):
            raise self._error(
                f"has the shape {self.shape}; send one tensor for each of the model's columns, "
                "named after it and of the shape [rows] or [rows, 1]"
            )
        return math.prod(self.shape)

    def cells(self, binary: bytes) -> list[Any]:
        """One value per row, from `data` or else from this tensor's part of the binary data."""
        if (self.data is None) == (self.binary_size is None):
            raise self._error("needs either 'data' or the parameter 'binary_data_size'")
        if self.data is not None:
            is_nested = all(isinstance(cell, list) and len(cell) == 1 for cell in self.data)
            cells = [cell[0] for cell in self.data] if is_nested else self.data
        elif self.datatype == "BYTES":
            cells = self._texts(binary)
        elif len(binary) == self.n_rows * (dtype := _dtype(self.datatype)).itemsize:
            cells = np.frombuffer(binary, dtype).tolist()
        else:
            raise self._error(f"has {len(binary)} bytes, which are not {self.n_rows} values")
        if len(cells) != self.n_rows:
            raise self._error(f"has the shape {self.shape}, but {len(cells)} values")
        return _shortest_decimals(cells) if self.datatype == "FP32" else cells

    def _texts(self, binary: bytes) -> list[str]:
        texts, end = list[str](), 0
        try:
            for _ in range(self.n_rows):
                start = end + _STRING_LENGTH.size
                end = start + _STRING_LENGTH.unpack_from(binary, end)[0]
                texts.append(binary[start:end].decode())
        except (struct.error, UnicodeDecodeError):
            end = -1
        if end != len(binary):
            raise self._error(f"is not {self.n_rows} UTF-8 texts, each after its length")
        return texts

    def _error(self, reason: str) -> InputError:
        return InputError("invalid_field", f"the input {self.name!r:.100} {reason}")


def _shortest_decimals(cells: list[Any]) -> list[Any]:
    """Convert float32 values by their shortest decimal form, so that -99.9 is not -99.9000015."""
    if not all(type(cell) is float for cell in cells):
        return [_shortest_decimals([cell])[0] if type(cell) is float else cell for cell in cells]
    with np.errstate(over="ignore"):
        narrow = np.array(cells, np.float32)
    values: list[Any] = np.where(
        narrow == np.array(cells), narrow.astype(str).astype(float), cells
    ).tolist()
    return values


def _write_tensor(
    name: str, datatype: Datatype, values: Array, *, is_binary: bool
) -> tuple[dict[str, Any], bytes]:
    """An output's JSON object, and its binary data."""
    head = {"name": name, "datatype": datatype, "shape": values.shape}
    if not is_binary:
        return head | {"data": values.ravel()}, b""
    if datatype == "BYTES":
        texts = (text.encode() for text in values.ravel().tolist())
        binary = b"".join(_STRING_LENGTH.pack(len(text)) + text for text in texts)
    else:
        binary = values.astype(_dtype(datatype)).tobytes()
    return head | {"parameters": {"binary_data_size": len(binary)}}, binary


def _dtype(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")


_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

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


def _describe_outputs(
    task: Task, classes: Sequence[Label] | None, *, has_rates: bool, has_bounds: bool = False
) -> list[TensorMetadata]:
    datatype = _LABEL_TYPES.get(frozenset(map(type, classes or [0.0])), "BYTES")
    outputs = [TensorMetadata(name="prediction", datatype=datatype, shape=[-1])]
    if classes:
        shape = [-1, len(classes)]
        outputs.append(TensorMetadata(name="probabilities", datatype="FP64", shape=shape))
    names = ["score"] * (task == "binary") + ["rate"] * has_rates + ["lower", "upper"] * has_bounds
    return outputs + [TensorMetadata(name=name, datatype="FP64", shape=[-1]) for name in names]


def _parse(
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
    offered = _describe_outputs(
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
        output, binary = _write_tensor(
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
    headers = {**as_json.headers, _JSON_LENGTH_HEADER: str(len(text))}
    return Reply(iter([text, *binaries]), "application/octet-stream", headers)


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that are None, because the protocol has no null."""
    return {name: value for name, value in fields.items() if value is not None}


class InferenceError(BaseModel):
    error: str


router = APIRouter(tags=["Open Inference Protocol"], responses=protocol_errors(InferenceError))

_INPUT_TYPES: dict[str, Datatype] = {"number": "FP64", "boolean": "BOOL"}
_EXAMPLE = {
    "inputs": [
        {"name": "months", "datatype": "FP64", "shape": [2], "data": [2, 20]},
        {"name": "plan", "datatype": "BYTES", "shape": [2], "data": ["monthly", "yearly"]},
    ]
}
_BODY = request_body(json_body(InferenceRequest, {"Two rows": _EXAMPLE}))
_BINARY_REPLY: dict[str, Any] = {"content": {"application/octet-stream": {}}}


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ServerLive(BaseModel):
    live: bool = True


class ServerReady(ServerLive):
    ready: bool = True


class ModelReady(BaseModel):
    name: str
    ready: bool = True


class ModelMetadata(BaseModel):
    name: str
    versions: list[str] = Field(description="The model's id.")
    platform: str = "woodlot"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


async def _model_reference(name: str) -> str:
    return name


async def _version_reference(model_cache: CurrentModelCache, name: str, version: str) -> str:
    if (await model_cache.get(name)).id != version:
        message = f"{name!r} does not have the version {version!r}; a version is a model's id"
        raise ServiceError(404, "model_not_found", message)
    return version


# The protocol's own OpenAPI document has the trailing slash.
@router.get("/v2/", include_in_schema=False)
@router.get("/v2")
async def v2_server_metadata() -> ServerMetadata:
    return ServerMetadata(name="woodlot", version=__version__, extensions=["binary_tensor_data"])


@router.get("/v2/health/live")
async def v2_server_live() -> ServerLive:
    return ServerLive()


@router.get("/v2/health/ready")
def v2_server_ready(service: CurrentService) -> ServerReady:
    """Passes when predictions can be served. Unlike `/ready`, it does not need writable stores."""
    service.check_warm()
    service.database.check(writes=False)
    return ServerReady()


def _add_model_routes(path: str, kind: str, resolve: Callable[..., Awaitable[str]]) -> None:
    """Add the model routes under a path. The protocol has them with and without a version."""
    Reference = Annotated[str, Depends(resolve)]  # noqa: N806

    @router.get(path, name=f"v2_{kind}_metadata")
    async def describe(service: CurrentService, name: str, reference: Reference) -> ModelMetadata:
        model = await run_in_threadpool(get_model, service.database, reference)
        inputs = [
            TensorMetadata(
                name=column["name"], datatype=_INPUT_TYPES.get(column["type"], "BYTES"), shape=[-1]
            )
            for column in model.description["input_schema"]
        ]
        task, has_rates = model.summary["task"], model.summary.get("exposure") is not None
        outputs = _describe_outputs(task, model.description["classes"], has_rates=has_rates)
        return ModelMetadata(name=name, versions=[model.id], inputs=inputs, outputs=outputs)

    @router.get(f"{path}/ready", name=f"v2_{kind}_ready")
    async def is_ready(
        model_cache: CurrentModelCache, name: str, reference: Reference
    ) -> ModelReady:
        """Loads the model, unless this process has it cached."""
        await model_cache.get(reference)
        return ModelReady(name=name)

    @router.post(
        f"{path}/infer",
        name=f"v2_{kind}_infer",
        response_model=InferenceResponse,
        responses={200: _BINARY_REPLY | reply_headers(*PREDICTION_HEADERS)},
        openapi_extra=_BODY,
    )
    async def infer(
        scorer: CurrentScorer,
        request: Request,
        name: str,
        reference: Reference,
        json_length: Annotated[int | None, Header(alias=_JSON_LENGTH_HEADER, ge=0)] = None,
    ) -> Response:
        """One input tensor for each column. NaN and empty text are missing values."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise InputError("invalid_field", "send the request without compression")
        read = partial(_parse, name, reference, json_length)
        async with IncomingBody(request, scorer.service, "max_json_mb") as body:
            return await scorer.respond(body, read)


_add_model_routes("/v2/models/{name}", "model", _model_reference)
_add_model_routes("/v2/models/{name}/versions/{version}", "model_version", _version_reference)
