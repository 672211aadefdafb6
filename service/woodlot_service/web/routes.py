"""Gathers the routes: `router` is part of the API's description, and `pages` is not."""

from fastapi import APIRouter

from woodlot_service.web import (
    assets,
    datasets,
    jobs,
    lists,
    models,
    reports,
    script_messages,
    sign_in,
)

router = reports.files
pages = APIRouter()
for _part in (lists, datasets, jobs, models, reports, script_messages, sign_in, assets):
    pages.include_router(_part.router)
