"""Checks where a download is to go before anything is sent, and writes it whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodlot_service.client._errors import UsageError
from woodlot_service.client._tables import FilePath
from woodlot_service.whole_files import appearing_whole

_NOT_CSV = (".arrow", ".feather", ".gz", ".json", ".jsonl", ".parquet", ".xls", ".xlsx", ".zip")


def suffix_of(path: FilePath) -> str:
    return Path(path).suffix.lower()


def check_csv_name(path: FilePath) -> None:
    if (suffix := suffix_of(path)) in _NOT_CSV:
        raise UsageError(f"the file would hold CSV, so end its name in .csv and not {suffix}")


@contextmanager
def writing(path: FilePath, *, scored_table: object = None) -> Iterator[Path]:
    """A draft that becomes the file at the end. That may replace any file but `scored_table`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise UsageError(f"there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise UsageError(f"{path} is a folder or a device; name a file")
    source = Path(scored_table) if isinstance(scored_table, str | os.PathLike) else None
    if source and target.exists() and target.samefile(source.expanduser()):
        raise UsageError(f"{path} is the file to score; name another for the scores")
    with appearing_whole(target, replace=True) as draft:
        yield draft
