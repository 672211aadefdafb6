"""The table of job kinds. A new kind is a module in `jobs/kinds/` and a line here.

The modules are imported on demand. They depend on the layers below `jobs`, and those layers
consult this table.
"""

import importlib
from types import ModuleType
from typing import NamedTuple


class JobKindEntry(NamedTuple):
    title: str
    """The kind's name on the web pages."""
    produces: tuple[str, ...]
    """Any of "model", "report" and "dataset". A model or a report gets the job's id."""


JOB_KINDS = {
    "train": JobKindEntry("Training", produces=("model", "report")),
    "predict": JobKindEntry("Scoring", produces=("dataset",)),
    "evaluate": JobKindEntry("Test", produces=("report",)),
    "resample": JobKindEntry("Balancing", produces=("dataset",)),
}


def produces(kind: str, resource: str) -> bool:
    """False for an unknown kind, which a later release may have queued."""
    return kind in JOB_KINDS and resource in JOB_KINDS[kind].produces


def load_job_kinds() -> dict[str, ModuleType]:
    """Import each kind's module, which has a `router` for the API and a `run` for the worker."""
    return {name: importlib.import_module(f"{__package__}.jobs.kinds.{name}") for name in JOB_KINDS}
