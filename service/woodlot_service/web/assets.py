"""Styles and scripts, and the API's documentation page, whose files come from a package."""

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.staticfiles import StaticFiles

from woodlot_service.web.paths import STATIC
from woodlot_service.web.rendering import STATIC_FOLDER

router = APIRouter()

_FILES = StaticFiles(directory=STATIC_FOLDER, packages=[("fastapi_swagger", "resources")])


@router.get(STATIC + "{name}")
async def get_static_file(request: Request, name: str) -> Response:
    reply = await _FILES.get_response(name, request.scope)
    reply.headers["Cache-Control"] = "no-cache"  # Checked by its tag, so an upgrade shows at once.
    return reply


@router.get("/docs")
async def show_documentation() -> Response:
    return get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="Woodlot API",
        swagger_js_url=f"{STATIC}swagger-ui-bundle.js",
        swagger_css_url=f"{STATIC}swagger-ui.css",
        swagger_favicon_url=f"{STATIC}icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
