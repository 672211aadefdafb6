"""A Python client of the service. It imports neither the compute core nor the server."""

from woodlot_service.client._client import Client
from woodlot_service.client._connection import (
    ClientError,
    JobError,
    RefusedError,
    UnreachableError,
    UsageError,
)
from woodlot_service.client._results import (
    Alias,
    Dataset,
    Effects,
    Job,
    Metrics,
    Model,
    ModelSummary,
    Monitor,
    MonitorReport,
    Notice,
    OutcomesReceipt,
    Predictions,
)

__all__ = [
    "Alias",
    "Client",
    "ClientError",
    "Dataset",
    "Effects",
    "Job",
    "JobError",
    "Metrics",
    "Model",
    "ModelSummary",
    "Monitor",
    "MonitorReport",
    "Notice",
    "OutcomesReceipt",
    "Predictions",
    "RefusedError",
    "UnreachableError",
    "UsageError",
]
