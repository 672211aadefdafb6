"""/health, /ready and /metrics"""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel

from woodlot_service.errors import ServiceError
from woodlot_service.http.openapi import error_responses
from woodlot_service.http.state import CurrentService, Service

router = APIRouter(tags=["monitoring"])


class Health(BaseModel):
    status: Literal["ok"]


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def get_health() -> Health:
    """The process is alive."""
    return Health(status="ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready", responses=error_responses(503))
async def get_readiness(service: CurrentService) -> Health:
    """It can predict and store, with or without a worker. Otherwise the code names the cause."""
    require_kernels(service)
    await service.readiness.require()
    return Health(status="ok")


def require_kernels(service: Service) -> None:
    if not service.warm:
        message = "the prediction kernels are not loaded yet; if that lasts, the log says why"
        raise ServiceError(503, "not_ready", message)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_prometheus_metrics(service: CurrentService, request: Request) -> Response:
    """Requests, jobs and models, for Prometheus. A model's report is at `/metrics/{id}`."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service.figures.registry), media_type=media_type)
