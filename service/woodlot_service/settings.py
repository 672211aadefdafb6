"""The operator's settings, read from `WOODLOT_*` environment variables."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import psutil
from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from woodlot_service.keys import ApiKey, parse_keys

MEGABYTE = 1 << 20  # The core defines this too, but importing the core would slow the health check.
USABLE_MEMORY = 0.9
"""The fraction of memory for jobs. The rest is for the system, and for a job's growth between two
memory checks.
"""

_PREFIX = "WOODLOT_"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class Settings(BaseSettings):
    """Every setting is described in docs/settings.md."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("woodlot-data")
    database_url: str | None = Field(None, repr=False)
    database_pool_size: PositiveInt = 8
    storage_url: str | None = Field(None, repr=False)

    api_keys: Annotated[tuple[ApiKey, ...], NoDecode] = Field((), repr=False)
    allow_anonymous: bool = False
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()

    max_upload_mb: PositiveInt = 4096
    max_unpacked_mb: PositiveInt = 8192
    max_columns: PositiveInt = 20_000
    max_cell_bytes: PositiveInt = 1_000_000
    max_json_mb: PositiveInt = 128
    max_json_depth: int = Field(64, ge=3, le=200)
    max_classes: PositiveInt = 256
    max_trees: PositiveInt = 1_000_000
    max_candidates: int = Field(200, ge=1, le=10_000)
    max_model_mb: PositiveInt = 2048
    max_prediction_rows: PositiveInt = 1_000_000
    max_explained_rows: PositiveInt = 1000
    model_cache_mb: PositiveInt = 512
    monitor_buffer_mb: PositiveInt = 128
    max_large_requests: PositiveInt = 16
    request_processes: PositiveInt = 2
    request_memory_mb: PositiveInt = 1024
    request_timeout: PositiveFloat = 600

    log_format: Literal["json", "text"] | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    threads: PositiveInt | None = None
    max_queued_jobs: PositiveInt = 1000
    job_timeout: PositiveFloat = 4 * 3600
    job_memory_mb: PositiveInt = int(USABLE_MEMORY * psutil.virtual_memory().total / MEGABYTE)
    scratch_dirs: Annotated[tuple[Path, ...], NoDecode] = ()
    dask_scheduler: str | None = None
    dask_min_rows: PositiveInt = 100_000
    job_attempts: PositiveInt = 3
    lease_seconds: PositiveFloat = 15

    @field_validator("api_keys", mode="before")
    @classmethod
    def _parse_keys(cls, keys: object) -> object:
        return parse_keys(keys) if isinstance(keys, str) else keys

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _to_lower_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: object) -> object:
        if isinstance(hosts, str):
            return [host.strip().strip("[]").lower() for host in hosts.split(",")]
        return hosts

    @field_validator("scratch_dirs", mode="before")
    @classmethod
    def _split_folders(cls, folders: object) -> object:
        return (
            [path.strip() for path in folders.split(",")] if isinstance(folders, str) else folders
        )

    @field_validator("dask_scheduler")
    @classmethod
    def _require_dask(cls, address: str | None) -> str | None:
        if address and find_spec("distributed") is None:
            raise ValueError("a cluster needs the dask extra: pip install '.[dask]' in a clone")
        return address

    def __hash__(self) -> int:
        # Each prediction hashes the settings for `limits_of`. Hashing every field takes 4 µs.
        return hash(self.data_dir)

    def describe_limit(self, name: str, unit: str) -> str:
        """A limit as messages give it. The core's `Limits.describe` uses the same form."""
        return f"the limit of {getattr(self, name):,} {unit} ({variable_name(name)})"

    def scratch_folders(self) -> list[Path]:
        """The folders for spilled data, created on first use, relative to `data_dir`."""
        return [self.folder(path.expanduser()) for path in self.scratch_dirs or [Path("scratch")]]

    @property
    def answered_hosts(self) -> tuple[str, ...]:
        """The patterns that a request's Host header must match.

        With API keys any host is safe, because a page that uses DNS rebinding still has no key.
        """
        return self.allowed_hosts or (("*",) if self.api_keys else _LOOPBACK_NAMES)

    def folder(self, name: str | Path = "") -> Path:
        """A folder inside the data directory, created on first use."""
        folder = self.data_dir.expanduser().absolute() / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def variable_name(setting: str) -> str:
    """The environment variable that sets a field of `Settings`."""
    return f"{_PREFIX}{setting.upper()}"
