"""`Client`, which has a method for each operation of the API."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from woodlot_service.client._connection import (
    Connection,
    JobError,
    RefusedError,
    UnreachableError,
    route,
)
from woodlot_service.client._results import (
    Alias,
    Dataset,
    Effects,
    Item,
    Job,
    MetricDefinition,
    MetricDefinitions,
    Metrics,
    Model,
    ModelSummary,
    Monitor,
    MonitorReport,
    Notice,
    OutcomesReceipt,
    Page,
    Predictions,
)
from woodlot_service.client._tables import (
    FilePath,
    Request,
    Table,
    Time,
    as_json,
    check_csv_name,
    file_form,
    given,
    json_body,
    period,
    suffix_of,
    to_score,
    to_store,
    writing,
)
from woodlot_service.vocabulary import CLASS_COSTS_MESSAGE

_DEFAULT_URL = "http://127.0.0.1:8000"
_POLL_SECONDS = 0.25
_RESTART_SECONDS = 120
_BATCH_FIELDS = ("model_id", "keep", "threshold", "interval", "reasons", "explain", "log")


class Client:
    """A Woodlot server. By default `url` and `api_key` are WOODLOT_URL and WOODLOT_API_KEY.

    A table is a path, a pandas, Polars or Arrow frame, or a list of `{column: value}` rows. A
    `model_id` may be an alias. Further keyword arguments are the fields of the method's route.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 600,
        retries: int = 3,
    ) -> None:
        url = url or os.environ.get("WOODLOT_URL") or _DEFAULT_URL
        api_key = api_key or os.environ.get("WOODLOT_API_KEY", "")
        self._server = Connection(url.strip(), api_key.strip(), timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def upload(self, table: Table, /, **options: Any) -> Dataset:
        """Store a table, with the options of `POST /datasets`."""
        with to_store(table, options) as request:
            return self._server.ask(Dataset, "POST", "/datasets", **request)

    def train(self, table: Table | None = None, /, *, wait: bool = True, **fields: Any) -> Job:
        """Train on a table or a `dataset_id`, with `target` and other fields of `POST /train`."""
        if table is None:
            return self._submit("/train", as_json(fields), wait)
        with to_store(table, fields) as request:
            return self._submit("/train", request, wait)

    def evaluate(self, model_id: str, dataset_id: str, *, wait: bool = True, **fields: Any) -> Job:
        """Measure a model on a labelled dataset, alone or `against` a second model.

        The job's `id` names the report.
        """
        request = as_json(fields | {"model_id": model_id, "dataset_id": dataset_id})
        return self._submit("/evaluations", request, wait)

    def metrics(self, id: str, /, **what_if: Any) -> Metrics:
        """The report of a model or an evaluation. It takes `beta`, `threshold` and `points`."""
        return self._server.ask(Metrics, "GET", route("metrics", id), params=given(what_if))

    def predict(self, model_id: str, table: Table, **options: Any) -> Predictions:
        """Score a table, with the options of `POST /predict`."""
        with to_score(table, {"model_id": model_id} | options) as request:
            return self._server.ask(Predictions, "POST", "/predict", idempotent=True, **request)

    def predict_to_file(
        self,
        model_id: str,
        table: Table,
        path: FilePath,
        *,
        on_progress: Callable[[Job], object] | None = None,
        **options: Any,
    ) -> list[Notice]:
        """Write a table's columns, or those in `keep`, and its scores as CSV. Returns warnings.

        A path that ends in `.xlsx` gets a workbook. That, and a table with too many rows for one
        request, go through a batch prediction, whose states are passed to `on_progress`.
        """
        fields = {"model_id": model_id, "keep": ["*"]} | given(options)
        is_workbook = suffix_of(path) == ".xlsx"
        if not is_workbook:
            check_csv_name(path)
        with writing(path, scored_table=table) as draft:
            if is_workbook:
                return self._predict_by_job(table, draft, "xlsx", fields, on_progress)
            try:
                return self._predict_by_request(table, draft, fields)
            except RefusedError as error:
                # A pipe cannot be read again.
                is_pipe = isinstance(table, str | os.PathLike) and Path(table).is_fifo()
                if error.code != "too_many_rows" or is_pipe:
                    raise
                too_many = error
            try:
                return self._predict_by_job(table, draft, "csv", fields, on_progress)
            except RefusedError as error:
                if error.status != 403:
                    raise
                message = f"{too_many}, or use a key that may upload and queue jobs"
                raise RefusedError(too_many.status, too_many.code, message) from error

    def _predict_by_request(
        self, table: Table, draft: Path, fields: dict[str, Any]
    ) -> list[Notice]:
        # `log` goes in the query, so that a second request can change it and keep the body.
        with to_score(table, given(fields | {"log": None})) as request:
            as_csv = request | {"headers": request["headers"] | {"Accept": "text/csv"}}
            as_csv["params"] = given({"log": fields.get("log")})
            reply = self._server.send("POST", "/predict", idempotent=True, into=draft, **as_csv)
            codes = set(reply.headers.get("Woodlot-Warnings", "").replace(",", " ").split())
            class_costs = Notice(code="class_costs", message=CLASS_COSTS_MESSAGE)
            about_labels = [class_costs] if class_costs.code in codes else []
            if codes <= {class_costs.code}:
                return about_labels
            # That header has only the codes. The other messages come with a reply in JSON.
            again = request | {"params": {"log": False}}
            in_json = self._server.ask(Predictions, "POST", "/predict", idempotent=True, **again)
            return in_json.warnings + about_labels

    def _predict_by_job(
        self,
        table: Table,
        draft: Path,
        file_format: str,
        fields: dict[str, Any],
        on_progress: Callable[[Job], object] | None,
    ) -> list[Notice]:
        """Score through a batch prediction, and leave no job running and no dataset behind."""
        of_job = {name: fields.pop(name, None) for name in _BATCH_FIELDS}
        with ExitStack() as stored:
            dataset = self.upload(table, **fields)
            stored.callback(self.delete_dataset, dataset.id)
            job = self.predict_batch(dataset_id=dataset.id, wait=False, **of_job)
            stored.callback(self._discard_job, job.id)
            job = self.wait(job.id, on_progress=on_progress)
            assert job.result_dataset_id is not None
            source = route("datasets", job.result_dataset_id, "download")
            self._server.send("GET", source, params={"format": file_format}, into=draft)
        return job.warnings

    def _discard_job(self, job_id: str) -> None:
        if not self.job(job_id).finished_at:
            with suppress(RefusedError):  # It has just finished.
                self.cancel(job_id)
        if result_id := self.job(job_id).result_dataset_id:
            self.delete_dataset(result_id)

    def predict_batch(
        self, model_id: str, dataset_id: str, *, wait: bool = True, **fields: Any
    ) -> Job:
        """Score a dataset of any size into a new one, the job's `result_dataset_id`."""
        request = as_json(fields | {"model_id": model_id, "dataset_id": dataset_id})
        return self._submit("/batch-predictions", request, wait)

    def wait(
        self,
        job_id: str,
        *,
        on_progress: Callable[[Job], object] | None = None,
        timeout: float | None = None,
    ) -> Job:
        """Wait for a job to succeed. After `timeout` seconds, raise and leave the job running."""
        started = time.monotonic()
        while True:
            job = self._poll(job_id)
            if on_progress:
                on_progress(job)
            if job.status == "succeeded":
                return job
            if job.finished_at:  # A later server may have final statuses that are unknown here.
                raise JobError(job)
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"job {job.id} is still {job.status} after {timeout:g} seconds")

    def cancel(self, job_id: str) -> Job:
        return self._server.ask(Job, "POST", route("jobs", job_id, "cancel"), idempotent=True)

    def promote(
        self,
        model_id: str,
        alias: str,
        *,
        force: bool = False,
        expected_model_id: str | None = None,
        note: str | None = None,
    ) -> Alias:
        """Point an alias at a model. One that would break the alias's callers needs `force`."""
        options = {"force": force or None, "expected_model_id": expected_model_id, "note": note}
        request = as_json({"model_id": model_id} | options)
        # With `expected_model_id`, a retry would fail if the first attempt had moved the alias.
        path, idempotent = route("aliases", alias), expected_model_id is None
        return self._server.ask(Alias, "PUT", path, idempotent=idempotent, **request)

    def rollback(
        self, alias: str, *, expected_model_id: str | None = None, note: str | None = None
    ) -> Alias:
        """Return an alias to its previous model."""
        request = as_json({"expected_model_id": expected_model_id, "note": note})
        return self._server.ask(Alias, "POST", route("aliases", alias, "rollback"), **request)

    def update_model(self, model_id: str, **changes: str | None) -> Model:
        """Change a model's `name` or `notes`. None clears one."""
        path = route("models", model_id)
        return self._server.ask(Model, "PATCH", path, idempotent=True, **json_body(changes))

    def copy_model(
        self, model_id: str, threshold: float | Mapping[str, Any], **fields: Any
    ) -> Model:
        """Store a binary model again at another threshold or goal, without training."""
        request = as_json(fields | {"threshold": threshold})
        return self._server.ask(Model, "POST", route("models", model_id, "copies"), **request)

    def create_monitor(self, model_id: str, **fields: Any) -> Monitor:
        """Start logging a model's or an alias's predictions. It takes `key` and `keep_days`."""
        request = as_json(fields | {"model_id": model_id})
        return self._server.ask(Monitor, "POST", "/monitors", **request)

    def monitor(
        self, monitor_id: str, *, start: Time = None, end: Time = None, **options: Any
    ) -> MonitorReport:
        """A monitor's alerts, drift and metrics. `start` and `end` stand for `from` and `to`."""
        query = given(options | period(start, end))
        return self._server.ask(MonitorReport, "GET", route("monitors", monitor_id), params=query)

    def send_outcomes(
        self, monitor_id: str, table: Table, *, resent: bool | None = None, **options: Any
    ) -> OutcomesReceipt:
        """Send a table of the key and the target. A file takes reading options.

        `resent` says whether a key's unchanged outcome is its old one, and is left out.
        """
        path, query = route("monitors", monitor_id, "outcomes"), given({"resent": resent})
        with to_score(table, options) as request:
            return self._server.ask(OutcomesReceipt, "POST", path, params=query, **request)

    def store_log(
        self, monitor_id: str, *, start: Time = None, end: Time = None, **fields: Any
    ) -> Dataset:
        """Store a monitor's logged rows as a dataset, with their predictions and outcomes."""
        path = route("monitors", monitor_id, "datasets")
        return self._server.ask(Dataset, "POST", path, **as_json(fields | period(start, end)))

    def retrain(
        self, monitor_id: str, *, start: Time = None, wait: bool = True, **fields: Any
    ) -> Job:
        """Train a monitor's model again with its labelled rows. It takes `promote="if_better"`."""
        request = as_json(fields | period(start, None))
        return self._submit(route("monitors", monitor_id, "retrain"), request, wait)

    def dataset(self, dataset_id: str) -> Dataset:
        return self._server.ask(Dataset, "GET", route("datasets", dataset_id))

    def job(self, job_id: str) -> Job:
        return self._server.ask(Job, "GET", route("jobs", job_id))

    def model(self, model_id: str) -> Model:
        reply = self._server.send("GET", route("models", model_id))
        # A key with the scope `predict` is shown the input schema alone.
        if b'"input_schema":' in reply.content and "target" not in reply.json():
            raise RefusedError(403, "forbidden", "this key may predict, but not read a whole model")
        return self._server.read(Model, reply)

    def effects(self, model_id: str, column: str) -> Effects:
        """A column's partial dependence: the mean score or prediction at each of its values."""
        path = route("models", model_id, "effects")
        return self._server.ask(Effects, "GET", path, params={"column": column})

    def alias(self, alias: str) -> Alias:
        return self._server.ask(Alias, "GET", route("aliases", alias))

    def datasets(self) -> Iterator[Dataset]:
        return self._list(Page[Dataset], "/datasets")

    def jobs(self, *, status: str | None = None) -> Iterator[Job]:
        return self._list(Page[Job], "/jobs", status=status)

    def models(self) -> Iterator[ModelSummary]:
        return self._list(Page[ModelSummary], "/models")

    def aliases(self) -> Iterator[Alias]:
        return self._list(Page[Alias], "/aliases")

    def monitors(self) -> Iterator[Monitor]:
        return self._list(Page[Monitor], "/monitors")

    def download_dataset(self, dataset_id: str, path: FilePath) -> None:
        """Save a dataset as CSV, unless the path ends in `.parquet` or `.xlsx`."""
        file_format = {".parquet": "parquet", ".xlsx": "xlsx"}.get(suffix_of(path), "csv")
        if file_format == "csv":
            check_csv_name(path)
        self._download(route("datasets", dataset_id, "download"), file_format, path)

    def download_model(self, model_id: str, path: FilePath) -> None:
        """Save the archive that `woodlot.load` reads, or ONNX if the path ends in `.onnx`."""
        file_format = "onnx" if suffix_of(path) == ".onnx" else "woodlot"
        self._download(route("models", model_id, "download"), file_format, path)

    def import_model(
        self, path: FilePath, *, name: str | None = None, notes: str | None = None, **fields: Any
    ) -> Model:
        """Store an archive, or a file from LightGBM's or XGBoost's `save_model`, as a new model.

        `fields` give what those libraries' files lack, such as `target`, `classes` and `columns`.
        """
        with file_form(path, fields | {"name": name, "notes": notes}) as request:
            return self._server.ask(Model, "POST", "/models", **request)

    def delete_dataset(self, dataset_id: str) -> None:
        self._server.send("DELETE", route("datasets", dataset_id))

    def delete_model(self, model_id: str) -> None:
        self._server.send("DELETE", route("models", model_id))

    def delete_alias(self, alias: str) -> None:
        self._server.send("DELETE", route("aliases", alias))

    def delete_monitor(self, monitor_id: str) -> None:
        self._server.send("DELETE", route("monitors", monitor_id))

    def _metric_definitions(self) -> dict[str, MetricDefinition]:
        """The server's metrics by name, for the command line."""
        reply = self._server.ask(MetricDefinitions, "GET", "/metric-definitions")
        return {metric.name: metric for metric in reply.items}

    def _submit(self, path: str, request: Request, wait: bool) -> Job:
        job = self._server.ask(Job, "POST", path, **request)
        return self.wait(job.id) if wait else job

    def _poll(self, job_id: str) -> Job:
        """Long-poll a job briefly. A server that has answered before gets time to restart."""
        deadline = time.monotonic() + _RESTART_SECONDS * self._server.has_answered
        path = route("jobs", job_id)
        while True:
            try:
                return self._server.ask(Job, "GET", path, params={"wait": _POLL_SECONDS})
            except (UnreachableError, RefusedError) as error:
                is_final = isinstance(error, RefusedError) and error.status != 503
                if is_final or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def _list(self, kind: type[Page[Item]], path: str, **query: Any) -> Iterator[Item]:
        while True:
            page = self._server.ask(kind, "GET", path, params=given(query))
            yield from page.items
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def _download(self, source: str, file_format: str, path: FilePath) -> None:
        with writing(path) as draft:
            self._server.send("GET", source, params={"format": file_format}, into=draft)
