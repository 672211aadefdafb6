"""The pages for datasets, jobs and models. A model's report is in `report_pages.py`."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from woodlot.schema.content import without_outdated
from woodlot_service.backend import Backend
from woodlot_service.datasets import store
from woodlot_service.datasets.schemas import Dataset
from woodlot_service.errors import ServiceError
from woodlot_service.http.replies import Reply
from woodlot_service.http.state import CurrentService
from woodlot_service.jobs.queue import get_job
from woodlot_service.jobs.schemas import Job
from woodlot_service.models.aliases import list_aliases
from woodlot_service.models.schemas import ModelDetail
from woodlot_service.models.store import get_model
from woodlot_service.storage.tables import UNFINISHED, JobRecord, ModelRecord, ReportRecord
from woodlot_service.web import charts, lookups
from woodlot_service.web.forms import row_form, threshold_goals, training_form
from woodlot_service.web.rendering import Visit, page
from woodlot_service.web.report_pages import stored_report
from woodlot_service.web.spreadsheet import dialect_of, spreadsheet_reply
from woodlot_service.web.training_summary import training_summary

router = APIRouter()

_RECENT, _PER_PAGE = 5, 50
_HISTORY_LENGTH = 20
_PREVIEW_ROWS = 8
_MAX_MODELS, _MAX_TESTS = 10, 50
_MAX_COMPARED = charts.SERIES_COLOURS


@router.get("/")
def show_home(service: CurrentService, request: Request) -> Response:
    return page(
        request,
        "home.html",
        jobs=lookups.listed_jobs(service, JobRecord.status.in_(UNFINISHED), limit=2 * _RECENT),
        datasets=lookups.listed_datasets(service, limit=_RECENT),
        models=lookups.listed_models(service, limit=_RECENT),
    )


@router.get("/ui/datasets")
def show_datasets(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    datasets = lookups.listed_datasets(service, limit=_PER_PAGE, cursor=cursor)
    return page(request, "datasets/list.html", datasets=datasets)


@router.get("/ui/jobs")
def show_jobs(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    jobs = lookups.listed_jobs(service, limit=_PER_PAGE, cursor=cursor)
    return page(request, "jobs/list.html", jobs=jobs)


@router.get("/ui/models")
def show_models(service: CurrentService, request: Request, cursor: str | None = None) -> Response:
    promoted = list_aliases(service).items
    ids = {switch.model_id for alias in promoted for switch in alias.history[:_HISTORY_LENGTH]}
    ids |= {alias.previous_model_id for alias in promoted if alias.previous_model_id}
    return page(
        request,
        "models/list.html",
        promoted=promoted,
        served=lookups.models_by_id(service, ids),
        history_length=_HISTORY_LENGTH,
        models=lookups.listed_models(service, limit=_PER_PAGE, cursor=cursor),
    )


@router.get("/ui/datasets/{id}")
async def show_dataset(
    service: CurrentService, request: Request, id: str, like: str | None = None
) -> Response:
    """`like` names a model, whose request then fills in the training form."""
    size = await run_in_threadpool(lookups.size_of_preview, service, id)
    return await service.run(size, _dataset_page, Visit.of(request), id, like)


def _earlier_training(backend: Backend, model_id: str) -> dict[str, Any]:
    """A model's request as it was sent, so that automatic choices are made afresh."""
    model = get_model(backend.database, model_id)
    sent = lookups.sent_request(backend, model.id)
    request = (sent or model.description["request"]) | {"name": model.name, "notes": model.notes}
    for name in ("target", "task", "positive_class"):  # The directions refer to these.
        request[name] = model.summary[name]
    return {"id": model.id, "name": model.name, "request": request}


def _with_content(backend: Backend, dataset: Dataset) -> Dataset:
    """Release 0.1.0 did not tell free text from identifiers, and warned that both are left out."""
    if all(column.content or column.type != "text" for column in dataset.columns):
        return dataset
    with store.stored_table(backend, dataset.id) as table:
        columns = table.with_content().header.columns
    for profile, column in zip(dataset.columns, columns, strict=True):
        profile.content = column.content
    return dataset.model_copy(update={"warnings": without_outdated(dataset.warnings, columns)})


def _dataset_page(backend: Backend, visit: Visit, id: str, like: str | None) -> Response:
    record = store.get_dataset(backend, id)
    dataset = _with_content(backend, Dataset.model_validate(record))
    others = [table for table in lookups.uploaded_tables(backend) if table[0] != id]
    trained_on_it = ModelRecord.dataset_id == id
    return page(
        visit,
        "datasets/dataset.html",
        dataset=dataset,
        options=record.read_options or {},
        rows=lookups.rows_of(backend, dataset, 0, _PREVIEW_ROWS),
        form=training_form(dataset.columns, others),
        earlier=_earlier_training(backend, like) if like else None,
        models=lookups.listed_models(backend, trained_on_it, limit=_MAX_MODELS),
    )


@router.get("/ui/datasets/{id}/source")
def download_source(service: CurrentService, id: str) -> Response:
    """The original upload. The page fetches it to upload it again with other reading options."""
    file = store.open_source(service, store.get_dataset(service, id).id)
    headers = {"Content-Disposition": "attachment"}
    return Reply(file, "application/octet-stream", headers).response()


@router.get("/ui/datasets/{id}/spreadsheet")
async def download_spreadsheet(
    service: CurrentService,
    id: str,
    format: Literal["csv", "xlsx"] = "csv",
    semicolons: bool | None = None,
) -> Response:
    return await spreadsheet_reply(service, id, format, semicolons=semicolons)


@router.get("/ui/jobs/{id}")
async def show_job(service: CurrentService, request: Request, id: str) -> Response:
    record = await run_in_threadpool(get_job, service.database, id)
    made_id = Job.of(record).result_dataset_id
    size = await run_in_threadpool(lookups.size_of_preview, service, made_id)
    return await service.run(size, _job_page, Visit.of(request), record)


def _job_page(backend: Backend, visit: Visit, record: JobRecord) -> Response:
    id, job = record.id, Job.of(record)
    if job.kind != "train" and (made := lookups.dataset_if_any(backend, job.result_dataset_id)):
        if job.kind == "predict":
            return _scored_page(backend, visit, job, made, record.request)
        return RedirectResponse(f"/ui/datasets/{made.id}", 303)
    if lookups.metrics_of(backend, [id]):
        return RedirectResponse(
            f"/ui/{'models' if job.kind == 'train' else 'evaluations'}/{id}", 303
        )
    return page(
        visit,
        "jobs/job.html",
        job=job,
        model_names=lookups.names_of(backend, [job.id, job.against_model_id or ""]),
        listed=lookups.listed_jobs(backend, JobRecord.id == id, limit=1),
        dataset=lookups.dataset_if_any(backend, job.dataset_id),
    )


def _scored_page(
    backend: Backend, visit: Visit, job: Job, scored: Dataset, job_request: dict[str, Any]
) -> Response:
    n_kept = [column.name for column in scored.columns].index("prediction")
    return page(
        visit,
        "jobs/scored.html",
        scored=scored,
        dataset=lookups.dataset_if_any(backend, job.dataset_id),
        model=lookups.model_if_any(backend, job.model_id),
        task=job.task,
        threshold=job_request.get("threshold"),
        interval=job_request.get("interval"),
        warnings=job.warnings,
        results=scored.columns[n_kept:],
        kept=scored.columns[:n_kept],
        rows=lookups.rows_of(backend, scored, 0, _PREVIEW_ROWS),
        semicolons=dialect_of(backend, job.dataset_id).delimiter == ";",
    )


@router.get("/ui/models/{id}/try")
async def try_row(
    service: CurrentService, request: Request, id: str, row: Annotated[int, Query(ge=0)] = 0
) -> Response:
    model = await run_in_threadpool(get_model, service.database, id)
    size = await run_in_threadpool(lookups.size_of_preview, service, model.dataset_id)
    return await service.run(size, _row_page, Visit.of(request), model.id, row)


def _row_page(backend: Backend, visit: Visit, id: str, row: int) -> Response:
    about = lookups.about_model(backend, id)
    example = {}
    if dataset := about["dataset"]:
        row %= dataset.rows
        (example,) = lookups.rows_of(backend, dataset, row, 1)
    inputs = get_model(backend.database, id).description["input_schema"]
    fields = row_form(inputs, about["model"].exposure, example)
    return page(visit, "models/try.html", fields=fields, is_filled=bool(example), row=row, **about)


@router.get("/ui/models/{id}/score")
def score_file(
    service: CurrentService, request: Request, id: str, threshold: float | None = None
) -> Response:
    tables, about = lookups.uploaded_tables(service), lookups.about_model(service, id)
    monitored = lookups.monitored_names(service, about["model"].id)
    return page(
        request,
        "models/score.html",
        tables=tables,
        threshold=threshold,
        monitored=monitored,
        **about,
    )


@router.get("/ui/models/{id}/test")
def evaluate_on_file(
    service: CurrentService, request: Request, id: str, cursor: str | None = None
) -> Response:
    about = lookups.about_model(service, id)
    has_report = JobRecord.id.in_(select(ReportRecord.id))
    of_model = JobRecord.model_id == about["model"].id
    tests = lookups.listed_jobs(service, has_report, of_model, limit=_MAX_TESTS, cursor=cursor)
    tables, rivals = lookups.uploaded_tables(service), lookups.rivals_of(service, about["model"])
    return page(request, "models/test.html", tables=tables, rivals=rivals, tests=tests, **about)


@router.get("/ui/models/{id}/manage")
def manage_model(
    service: CurrentService, request: Request, id: str, alias: str = "production"
) -> Response:
    served, about = lookups.served_models(service), lookups.about_model(service, id)
    steps = lookups.rollback_steps(service, about["model"].id)
    return page(
        request,
        "models/manage.html",
        served=served,
        alias=alias,
        rollback_steps=steps,
        goals=threshold_goals(),
        **about,
    )


@router.get("/ui/compare")
def compare_models(service: CurrentService, request: Request) -> Response:
    ids = list(dict.fromkeys(request.query_params.getlist("id")))
    if not 2 <= len(ids) <= _MAX_COMPARED:
        message = f"tick from 2 to {_MAX_COMPARED} models in the list to compare them"
        raise ServiceError(422, "invalid_field", message)
    models = [ModelDetail.in_full(get_model(service.database, id)) for id in ids]
    reports = [stored_report(service, model.id) for model in models]
    same_target = len({(each.target, each.task, each.positive_class) for each in models}) == 1
    splits = {
        (model.dataset_id, report.validation.model_dump_json(exclude={"reason"}))
        for model, report in zip(models, reports, strict=True)
    }
    objectives = [
        (report.objective_choice, model.request.get("exposure"))
        for model, report in zip(models, reports, strict=True)
    ]
    return page(
        request,
        "models/compare.html",
        models=models,
        reports=reports,
        summaries=[training_summary(service, *pair) for pair in zip(models, reports, strict=True)],
        served=lookups.served_models(service),
        same_target=same_target,
        same_objective=objectives.count(objectives[0]) == len(models),
        same_rows=len(splits) == 1,
        charts=charts.compared(reports) if same_target else [],
        aliases=lookups.aliases_by_model(service),
    )
