"""Turns every exception, including FastAPI's, into an error response with a stable code.

The response is normally an RFC 9457 problem. The MLflow and Open Inference Protocol routes use
their protocols' own formats, and a browser gets a page.
"""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from woodlot.base.errors import InputError, did_you_mean
from woodlot_service.errors import ServiceError
from woodlot_service.http.fields import explain_errors
from woodlot_service.http.openapi import PROBLEM_JSON, Problem
from woodlot_service.keys import may_read
from woodlot_service.predictions.mlflow import MlflowError
from woodlot_service.predictions.open_inference.routes import InferenceError
from woodlot_service.storage.disk import DISK_FULL, is_disk_full
from woodlot_service.web.rendering import error_page, wants_page

log = logging.getLogger(__name__)

EXPECTED_ERRORS = (
    ServiceError, InputError, RequestValidationError, HTTPException, ClientDisconnect,
    OperationalError, PoolTimeoutError, OSError,
)  # fmt: skip

_INPUT_STATUSES = {"tree_not_found": 404, "too_large": 413, "too_many_rows": 413}
_MLFLOW_CODES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    409: "INVALID_STATE",
    429: "REQUEST_LIMIT_EXCEEDED",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
    507: "INTERNAL_ERROR",
}


def add_error_handlers(app: FastAPI) -> None:
    for error_type in (*EXPECTED_ERRORS, Exception):
        app.add_exception_handler(error_type, handle_error)


async def handle_error(request: Request, error: Exception) -> Response:
    return error_response(request.scope, _as_service_error(request, error))


def error_response(scope: Scope, error: ServiceError) -> Response:
    """An error in the format that the request's route and client expect."""
    if error.redacted is not None and not may_read(scope.get("auth")):
        error = ServiceError(error.status, error.code, error.redacted, headers=error.headers)
    if wants_page(request := Request(scope)):
        return error_page(request, error)
    path = scope["path"]
    status, media_type = 400 if error.status == 422 else error.status, "application/json"
    body: BaseModel
    if path == "/v2" or path.startswith("/v2/"):
        body = InferenceError(error=error.message)
    elif path.endswith("/invocations") and path.count("/") == 3:
        code = _MLFLOW_CODES.get(status, "BAD_REQUEST")
        body = MlflowError(error_code=code, message=error.message)
    else:
        status, media_type = error.status, PROBLEM_JSON
        title = HTTPStatus(status).phrase
        body = Problem(
            title=title, status=status, code=error.code, detail=error.message, causes=error.causes
        )
    return Response(body.model_dump_json(exclude_none=True), status, error.headers, media_type)


def _as_service_error(request: Request, error: Exception) -> ServiceError:
    """Give any exception an HTTP status and an error code."""
    if isinstance(error, RequestValidationError):
        error = explain_errors(error.errors())
    elif is_disk_full(error):
        log.error("The disk is full: %s", error)
        error = DISK_FULL
    match error:
        case ServiceError():
            return error
        case InputError():
            return ServiceError(_INPUT_STATUSES.get(error.code, 422), error.code, error.message)
        case HTTPException():
            return _routing_error(request, error)
        case ClientDisconnect():
            return ServiceError(400, "bad_request", "the connection was cut off")
        case OperationalError() | PoolTimeoutError():
            log.error("The database failed: %s", error)
            return ServiceError(503, "database_unavailable", "the database failed; try again")
        case OSError():
            log.error("The storage failed", exc_info=error)
            return ServiceError(503, "storage_unavailable", "the storage failed; try again")
    return ServiceError(500, "internal_error", "an unexpected error; the log has the details")


def _routing_error(request: Request, error: HTTPException) -> ServiceError:
    """Add a suggestion to the router's 404, and the allowed methods to its 405."""
    path = request.scope["path"]
    if error.status_code == 404:
        hint = did_you_mean(path[:100], request.app.state.api_routes) or "; /docs lists them"
        return ServiceError(404, "route_not_found", f"there is no route {path!r}{hint}")
    if error.status_code == 405:
        # The router lists only the methods of the first route with this path.
        template = getattr(request.scope.get("route"), "path", None)
        allowed = ", ".join(request.app.state.api_routes.get(template, ["GET"]))
        detail = f"{path!r} takes {allowed}, not {request.method}"
        return ServiceError(405, "method_not_allowed", detail, headers={"Allow": allowed})
    return ServiceError(error.status_code, "bad_request", error.detail, headers=error.headers)
