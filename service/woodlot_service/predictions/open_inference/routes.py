"""The protocol's routes: health, metadata and inference."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from woodlot import __version__
from woodlot.base.errors import InputError
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import IncomingBody
from woodlot_service.http.openapi import (
    PREDICTION_HEADERS,
    json_body,
    protocol_errors,
    reply_headers,
    request_body,
)
from woodlot_service.http.state import CurrentService
from woodlot_service.models.cache import CurrentModelCache
from woodlot_service.models.store import get_model
from woodlot_service.predictions.open_inference.messages import (
    JSON_LENGTH_HEADER,
    InferenceRequest,
    InferenceResponse,
    describe_outputs,
    parse_request,
)
from woodlot_service.predictions.open_inference.tensors import (
    Datatype,
    TensorMetadata,
)
from woodlot_service.predictions.scoring import CurrentScorer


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
        outputs = describe_outputs(task, model.description["classes"], has_rates=has_rates)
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
        json_length: Annotated[int | None, Header(alias=JSON_LENGTH_HEADER, ge=0)] = None,
    ) -> Response:
        """One input tensor for each column. NaN and empty text are missing values."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise InputError("invalid_field", "send the request without compression")
        read = partial(parse_request, name, reference, json_length)
        async with IncomingBody(request, scorer.service, "max_json_mb") as body:
            return await scorer.respond(body, read)


_add_model_routes("/v2/models/{name}", "model", _model_reference)
_add_model_routes("/v2/models/{name}/versions/{version}", "model_version", _version_reference)
