"""What a training job does besides training, if `POST /monitors/{id}/retrain` queued it.

Before the fit it stores the model's table with the monitor's labelled rows as a new dataset. After
the fit it compares the two models on the rows that it held back, and may move the alias.
"""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field
from sqlalchemy.orm import Session

from woodlot.base.context import FitContext
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation import METRICS, default_metric, headline_metrics, rankable_metrics
from woodlot.evaluation.comparison import compare
from woodlot.model.trained import TrainedModel
from woodlot.retraining import LabelledLog, RetrainingPlan, plan_retraining
from woodlot.schema.cells import counted
from woodlot.training.placement import check_loading_fits
from woodlot.training.validation import DatasetValidation, RequestPart
from woodlot_service.backend import Backend, limits_of
from woodlot_service.datasets.store import size_of_reading, stored_table, write_table
from woodlot_service.errors import ServiceError
from woodlot_service.http.bodies import Body
from woodlot_service.http.fields import Name, Notes, suggest, validate
from woodlot_service.http.load import Size
from woodlot_service.jobs.execution import stage_dataset
from woodlot_service.jobs.queue import Success
from woodlot_service.jobs.submission import CheckedJob, Submission
from woodlot_service.models.promotion import ModelPair, Promotion, promote
from woodlot_service.models.store import find_model, load_model, request_as_sent, size_of_loading
from woodlot_service.monitors.joined import JoinedLog
from woodlot_service.monitors.log import find_monitor, open_log
from woodlot_service.monitors.periods import FROM_DESCRIPTION, Period
from woodlot_service.monitors.rows import typed_rows, with_inputs_of
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import DatasetRecord, JobRecord, ModelRecord, ReportRecord

_SUFFIX = " (retrained)"


class RetrainBody(RequestPart):
    promote: Literal["never", "if_better"] = Field(
        "never",
        description="`if_better` moves the monitor's alias to the new model, if the paired 95% "
        "interval of `metric` favours that model.",
    )
    metric: str | None = Field(
        None,
        description="The metric that decides. By default the `metric` of the model's request, or "
        "else roc_auc, log_loss for multiclass, and for regression the model's loss.",
        json_schema_extra=lambda schema: schema.update(enum=[*rankable_metrics(), None]),
    )
    start: str | None = Field(
        None, alias="from", description=f"Add only the rows scored in a period. {FROM_DESCRIPTION}"
    )
    name: Name = None
    notes: Notes = None


def read_request(monitor_id: str, backend: Backend, body: Body, _: Path) -> Submission[RetrainBody]:
    """Every field is optional, and so is the body."""
    is_empty = not (body.size or body.is_form)
    fields = {} if is_empty else body.fields_without_file(RetrainBody, backend.settings)
    return Submission(validate(RetrainBody, fields), fields | {"monitor_id": monitor_id})


def size_of_check(backend: Backend, submission: Submission[RetrainBody]) -> Size:
    with open_log(backend.database, submission.fields["monitor_id"]) as log:
        model = find_model(log.session, log.monitor.model_id)
        dataset = _training_dataset(log.session, model)
        n_rows = dataset.rows + sum(segment.n_rows for segment in log.predictions)
    return max(size_of_loading(model), size_of_reading(dataset, n_rows))


def check(backend: Backend, submission: Submission[RetrainBody]) -> CheckedJob:
    body, monitor_id = submission.request, submission.fields["monitor_id"]
    with backend.database.read() as session:
        monitor = find_monitor(session, monitor_id)
        record = find_model(session, monitor.model_id)
        dataset, sent = _training_dataset(session, record), request_as_sent(session, record)
    assert sent is not None
    if body.promote == "if_better" and monitor.model_id == record.id:
        raise InputError(
            "alias_required",
            "'if_better' moves an alias, but this monitor watches one model by its id; leave "
            "'promote' out, or monitor an alias",
        )
    model = load_model(backend, record.id)
    promotion = Promotion(
        alias=monitor.model_id if body.promote == "if_better" else None,
        metric=_deciding_metric(body.metric, sent.get("metric"), model),
    )
    fields = {name: value for name, value in sent.items() if name != "notes"}
    plan = _plan(backend, model, fields, dataset.id, monitor_id, body.start)
    return CheckedJob(
        name=body.name or (record.name and f"{record.name.removesuffix(_SUFFIX):.180}{_SUFFIX}"),
        dataset_id=dataset.id,
        against_model_id=record.id,
        validation_dataset_id=_validation_dataset_id(backend, plan),
        task=model.target.task,
        positive_class=model.target.positive_class,
        warnings=plan.warnings,
        request=fields | {"notes": body.notes or record.notes},
        details={
            "monitor_id": monitor_id,
            "promotion": promotion.model_dump(),
            "from": body.start,
        },
    )


@dataclass(frozen=True)
class Retraining:
    """A running retraining, whose table has been written but is not published yet."""

    job: JobRecord
    plan: RetrainingPlan
    dataset: DatasetRecord

    @classmethod
    def prepare(cls, backend: Backend, job: JobRecord, fields: dict[str, object]) -> Self:
        assert job.against_model_id is not None
        model = load_model(backend, job.against_model_id)
        monitor_id, start = job.details["monitor_id"], job.details["from"]
        plan = _plan(backend, model, fields, job.dataset_id, monitor_id, start)
        dataset = stage_dataset(backend, job, partial(write_table, backend, chunks=plan.chunks()))
        return cls(job, plan, dataset)

    def finish(
        self, model: TrainedModel, report: ReportRecord, trained: Success, context: FitContext
    ) -> Success:
        """Compare the models, and add the dataset and the promotion to the training's result."""
        old_id = str(self.job.against_model_id)
        scores = self.plan.compare(model, old_id, context)
        assert scores.against is not None
        differences = compare(scores)
        comparison = {name: each.model_dump(mode="json") for name, each in differences.items()}
        report.content |= {"against": scores.against.model_dump(), "comparison": comparison}
        promotion = Promotion(**self.job.details["promotion"])
        pair = ModelPair(self.job.id, old_id, len(scores.row), differences.get(promotion.metric))
        details = {"result_dataset_id": self.dataset.id, "comparison": comparison}
        return replace(
            trained,
            records=[self.dataset, *trained.records],
            details=trained.details | details,
            on_publish=partial(promote, promotion, pair),
        )


def _training_dataset(session: Session, model: ModelRecord) -> DatasetRecord:
    remedy = "store the log with POST /monitors/{id}/datasets, and train on that with POST /train"
    if model.dataset_id is None:
        message = f"model {model.id} was imported, so its training table is not here; {remedy}"
        raise ServiceError(409, "no_training_table", message)
    dataset = find(session, DatasetRecord, model.dataset_id)
    if dataset is None:
        message = f"the model's training dataset, {model.dataset_id}, was deleted; {remedy}"
        raise ServiceError(409, "no_training_table", message)
    return dataset


def _validation_dataset_id(backend: Backend, plan: RetrainingPlan) -> str | None:
    if not isinstance(validation := plan.request.validation, DatasetValidation):
        return None
    with backend.database.read() as session:
        if find(session, DatasetRecord, validation.dataset_id) is None:
            message = f"the model's validation dataset, {validation.dataset_id}, was deleted"
            raise ServiceError(409, "no_training_table", f"{message}; train with POST /train")
    return validation.dataset_id


def _deciding_metric(asked: str | None, of_request: str | None, model: TrainedModel) -> str:
    task = model.target.task
    of_objective = headline_metrics(task, model.objective, METRICS)
    # A loss that only some objectives report cannot rank a model that has another.
    choices = [
        name
        for name in rankable_metrics(task)
        if name in of_objective or not (METRICS[name].depends_on_objective or name == "huber")
    ]
    if asked is not None and asked not in choices:
        message = f"metric: {asked!r:.60} cannot rank models like this one{suggest(asked, choices)}"
        raise InputError("invalid_metric", message)
    usual = of_request if of_request in choices else None
    return asked or usual or default_metric(task, model.objective)


def _plan(
    backend: Backend,
    model: TrainedModel,
    sent: dict[str, object],
    dataset_id: str,
    monitor_id: str,
    start: str | None,
) -> RetrainingPlan:
    log, warnings = _read_labelled(backend, monitor_id, model, start)
    with stored_table(backend, dataset_id) as table:
        plan = plan_retraining(model, sent, table, log)
    return replace(plan, warnings=[*warnings, *plan.warnings])


def _read_labelled(
    backend: Backend, monitor_id: str, model: TrainedModel, start: str | None
) -> tuple[LabelledLog, list[WarningItem]]:
    chunks, n_cells, limits = [], 0, limits_of(backend.settings)
    with open_log(backend.database, monitor_id) as log:
        if (key := log.monitor.key) is None:
            message = "this monitor has no 'key', so its rows can have no outcomes"
            raise InputError("too_few_labelled_rows", f"{message}; create one that has")
        joined = JoinedLog(backend, log)
        in_period = joined.select(Period.parse(start, None))
        rows = with_inputs_of(model, in_period)
        for chunk in typed_rows(joined, model, rows, labelled_only=True):
            chunks.append(chunk)
            n_cells += len(chunk.times) * len(chunk.table.columns)
            check_loading_fits(
                n_cells, limits, "a retraining", "add fewer logged rows, with 'from'"
            )
    warnings = []
    if n_left_out := in_period.n_labelled - rows.n_labelled:
        message = (
            f"left out {counted(n_left_out, 'labelled row')} of earlier models, which lacked some "
            "of this model's inputs"
        )
        warnings.append(warn("inputs_not_logged", message))
    if not chunks:
        cause = f"no prediction in the log{' since `from`' if start else ''} has an outcome"
        raise InputError(
            "too_few_labelled_rows",
            f"{warnings[0]['message'] if warnings else cause}; send outcomes to "
            f"POST /monitors/{monitor_id}/outcomes first",
        )
    table = chunks[0].table.with_data(pa.concat_tables(chunk.table.data for chunk in chunks))
    times = np.concatenate([chunk.times for chunk in chunks])
    return LabelledLog(monitor_id, key, table, times), warnings
