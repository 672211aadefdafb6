"""Upper bounds on the size of a file, a training request and a job's memory.

The service fills in a `Limits` from its settings. The library uses `DEFAULT_LIMITS`, which allow
a file of any size.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from woodlot.base.errors import InputError

MEGABYTE = 2**20


@dataclass(frozen=True)
class Limits:
    """Each `check_` method raises an `InputError` that gives the limit and a remedy."""

    max_unpacked_mb: int = sys.maxsize
    max_rows: int = sys.maxsize
    max_columns: int = sys.maxsize
    max_cell_bytes: int = sys.maxsize
    max_json_mb: int = sys.maxsize
    max_json_depth: int = sys.maxsize
    max_classes: int = 256
    max_trees: int = 1_000_000
    max_candidates: int = 200
    job_memory_mb: int = sys.maxsize
    setting_names: Mapping[str, str] = field(default_factory=dict)
    """For each field, the setting that changes it. Error messages name that setting."""

    def describe(self, name: str, unit: str = "") -> str:
        """A limit as a message gives it, such as "the limit of 200 columns (SETTING)"."""
        text = f"the limit of {getattr(self, name):,} {unit}".rstrip()
        return f"{text} ({self.setting_names[name]})" if name in self.setting_names else text

    def check_size(self, n_bytes: int, what: str = "the file") -> None:
        if n_bytes > self.max_unpacked_mb * MEGABYTE:
            limit = self.describe("max_unpacked_mb", "MB")
            message = f"{what} unpacks to more than {limit}; send fewer rows or columns"
            raise InputError("too_large", message)

    def check_rows(self, n_rows: int) -> None:
        if n_rows > self.max_rows:
            message = f"there are more rows than {self.describe('max_rows')}; send them in batches"
            raise InputError("too_many_rows", message)

    def check_columns(self, n_columns: int, what: str = "the table") -> None:
        if n_columns > self.max_columns:
            limit = self.describe("max_columns", "columns")
            raise InputError("too_large", f"{what} has more than {limit}; send fewer")

    def check_cell(self, n_bytes: int, location: str) -> None:
        if n_bytes > self.max_cell_bytes:
            limit = self.describe("max_cell_bytes")
            message = f"{location} holds a cell of {n_bytes:,} bytes, past {limit}; shorten it"
            raise InputError("too_large", message)

    def check_json_size(self, n_bytes: int, what: str) -> None:
        if n_bytes > self.max_json_mb * MEGABYTE:
            limit = self.describe("max_json_mb", "MB")
            raise InputError("too_large", f"{what} is larger than {limit}")

    def check_json_depth(self, depth: int) -> None:
        if depth > self.max_json_depth:
            limit = self.describe("max_json_depth", "levels")
            raise InputError("too_large", f"the JSON is nested deeper than {limit}; flatten it")

    def check_classes(self, n_classes: int, target_name: str) -> None:
        if n_classes > self.max_classes:
            raise InputError(
                "too_many_classes",
                f"target {target_name!r} has {n_classes} classes, more than "
                f"{self.describe('max_classes')}; merge the rare ones, or use the task "
                "'regression' for a quantity",
            )

    def check_trees(self, n_trees: int) -> None:
        if n_trees > self.max_trees:
            raise InputError(
                "too_many_trees",
                f"there are {n_trees:,} trees over all members and candidates, more than "
                f"{self.describe('max_trees')}; lower n_estimators, or try fewer candidates",
            )

    def check_memory(self, n_bytes: int, cause: str, remedy: str) -> None:
        """`cause` opens the message and ends in a verb, as in "resampling takes"."""
        if n_bytes > self.job_memory_mb * MEGABYTE:
            raise InputError(
                "too_little_memory",
                f"{cause} at least {n_bytes // MEGABYTE:,} MB, more than "
                f"{self.describe('job_memory_mb', 'MB')}; {remedy}, or raise the setting",
            )


DEFAULT_LIMITS = Limits()
