"""The API's representation of a job."""

from datetime import datetime
from typing import Annotated, Literal, Self

from fastapi import Query
from pydantic import BaseModel, Field

from woodlot.base.warnings import WarningItem
from woodlot.evaluation.comparison import MetricDifference
from woodlot.schema import Label, Task
from woodlot_service.http.paging import Page
from woodlot_service.job_kinds import produces
from woodlot_service.models.promotion import Promotion
from woodlot_service.storage.tables import JobRecord, JobStatus

Wait = Annotated[
    float,
    Query(
        ge=0,
        le=86_400,
        description="Hold the reply until the job ends, for at most this many seconds.",
    ),
]


class JobFailure(BaseModel):
    code: str
    message: str


class Job(BaseModel):
    id: str
    kind: str = Field(description="`train`, `evaluate`, `predict` or `resample`.")
    name: str | None
    status: JobStatus
    progress: float = Field(description="From 0 to 1.")
    stage: str | None = Field(description="Free text on what the job is doing or waiting for.")
    attempts: int = Field(description="How many times a worker has started the job.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: JobFailure | None
    warnings: list[WarningItem]
    dataset_id: str = Field(description="The table that the job reads.")
    model_id: str | None = Field(description="The model that the job reads. Null for training.")
    against_model_id: str | None = Field(
        None, description="The model that an evaluation or a retraining compares with."
    )
    monitor_id: str | None = Field(None, description="The monitor whose rows a retraining adds.")
    promotion: Promotion | None = None
    comparison: dict[str, MetricDifference] | None = Field(
        None, description="A successful retraining's new model, paired with the old one."
    )
    task: Task | None = None
    positive_class: Label | None = None
    result_dataset_id: str | None = Field(
        None, description="The table that the job made, once it has succeeded."
    )
    ran_in: Literal["memory", "disk", "cluster"] | None = Field(
        None, description="Where a successful training or batch prediction kept its rows."
    )
    links: dict[str, str] = Field(
        description="Paths, where they apply: `model`, `metrics`, `dataset` and `download`."
    )

    @classmethod
    def of(cls, record: JobRecord) -> Self:
        error = None
        if record.error_code and record.error_message:
            error = JobFailure(code=record.error_code, message=record.error_message)
        columns = {name: getattr(record, name) for name in _COPIED_COLUMNS}
        derived = {"attempts": record.attempt, "error": error, "links": _links(record)}
        return cls.model_validate(columns | record.details | derived)


_COPIED_COLUMNS = Job.model_fields.keys() & JobRecord.__table__.columns.keys()


def _links(job: JobRecord) -> dict[str, str]:
    links = {}
    if model_id := job.id if produces(job.kind, "model") else job.model_id:
        links["model"] = f"/models/{model_id}"
    if produces(job.kind, "report"):
        links["metrics"] = f"/metrics/{job.id}"
    if dataset_id := job.details.get("result_dataset_id"):
        links["dataset"] = f"/datasets/{dataset_id}"
        links["download"] = f"/datasets/{dataset_id}/download"
    return links


class JobPage(Page[Job]):
    """Newest first."""
