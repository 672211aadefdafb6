"""/health, /ready and /metrics"""

from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel
from sqlalchemy import select

from woodlot_service.database.tables import JobRecord
from woodlot_service.errors import ServiceError
from woodlot_service.http.description import problems
from woodlot_service.http.state import CurrentService

router = APIRouter(tags=["monitoring"])


class Health(BaseModel):
    status: Literal["ok"]


@router.head("/health", include_in_schema=False)
@router.get("/health")
async def get_health() -> Health:
    """The process is alive."""
    return Health(status="ok")


@router.head("/ready", include_in_schema=False)
@router.get("/ready", responses=problems(503))
def get_readiness(service: CurrentService) -> Health:
    """The prediction kernels are loaded and the database answers, with or without a worker."""
    if not service.warm:
        message = "the prediction kernels are not loaded yet; if that lasts, the log says why"
        raise ServiceError(503, "not_ready", message)
    with service.database.read() as session:
        session.execute(select(JobRecord.serial).limit(1))
    return Health(status="ok")


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_prometheus_metrics(service: CurrentService, request: Request) -> Response:
    """Requests, jobs and models, for Prometheus. A model's report is at `/metrics/{id}`."""
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(service.figures.registry), media_type=media_type)
