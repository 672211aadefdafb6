"""A monitored model, with its reference and the metrics of its training report."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from woodlot.model.trained import TrainedModel
from woodlot.monitoring.estimate import proved_calibrated
from woodlot.monitoring.performance import Measured, MetricSettings, measure, watched_metrics
from woodlot.monitoring.reference import Reference
from woodlot.transforms.calibration import Calibrated
from woodlot_service.backend import Backend
from woodlot_service.models.store import get_model, load_model
from woodlot_service.reports.baseline import baseline_report
from woodlot_service.reports.reference import model_reference
from woodlot_service.reports.store import load_scores
from woodlot_service.storage.tables import ReportRecord


@dataclass(frozen=True, eq=False)
class MonitoredModel:
    """A model, with what its logged rows are compared with."""

    id: str
    model: TrainedModel
    reference: Reference | None
    settings: MetricSettings
    training: list[Measured]
    """The metrics of its report, if it has one. Those of weighted rows follow without weights."""
    is_calibrated: bool
    is_imported: bool

    @classmethod
    def load(cls, backend: Backend, model_id: str) -> Self:
        model = load_model(backend, model_id)
        record = baseline_report(backend.database, model_id)
        report = record.content if record else {}
        settings = MetricSettings(
            model.target,
            report.get("objective") or model.objective,
            report.get("beta") or (model.request.get("threshold") or {}).get("beta", 1.0),
            report.get("huber_delta"),
        )
        training = [Measured(report["metrics"], report["intervals"])] if record else []
        if record and model.request.get("weight"):
            # Weights may undo a sampling, or only say which rows matter. Logged rows have none.
            scores = load_scores(backend, record)
            unweighted = replace(scores, weight=np.ones(len(scores.row)))
            training.append(measure(unweighted, watched_metrics(settings)))
        reference = model_reference(backend, model_id)
        is_calibrated = _is_calibrated(model, record)
        is_imported = get_model(backend.database, model_id).dataset_id is None
        return cls(model_id, model, reference, settings, training, is_calibrated, is_imported)


def _is_calibrated(model: TrainedModel, report: ReportRecord | None) -> bool:
    """`auto` needs no calibrator, because it stops and blends its models by held-out log loss."""
    codes = [warning["code"] for warning in report.warnings] if report else []
    if not model.target.classes or "shifted_probabilities" in codes:
        return False
    if model.request.get("algorithm") == "auto" or isinstance(model.predictor, Calibrated):
        return True
    return report is not None and proved_calibrated(report.content)
