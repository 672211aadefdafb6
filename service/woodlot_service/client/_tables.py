"""The caller's data: tables as request bodies, and the files that replies are written to.

An output path is checked before anything is sent, and the file is written atomically.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from pydantic_core import to_json

from woodlot_service.client._connection import UsageError
from woodlot_service.utils import atomic_write

_NOT_CSV = (".arrow", ".feather", ".gz", ".json", ".jsonl", ".parquet", ".xls", ".xlsx", ".zip")


class Frame(Protocol):
    """What pandas, Polars and Arrow tables have in common."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = FilePath | Frame | Sequence[Mapping[str, Any]]
Time: TypeAlias = date | str | None
Request: TypeAlias = dict[str, Any]
"""Arguments for httpx."""


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def as_json(fields: Mapping[str, Any]) -> Request:
    """A JSON body without the fields that are None, which then take their defaults."""
    return json_body(given(fields))


def json_body(fields: Mapping[str, Any]) -> Request:
    return {"content": _encode(fields), "headers": {"Content-Type": "application/json"}}


def period(start: Time, end: Time) -> dict[str, str]:
    """The fields `from` and `to`. A time without a zone is in UTC."""
    times = given({"from": start, "to": end})
    return {name: at.isoformat() if isinstance(at, date) else str(at) for name, at in times.items()}


@contextmanager
def to_store(table: Table, fields: Mapping[str, Any]) -> Iterator[Request]:
    """The body of a request whose table the server stores, inferring its column types."""
    if isinstance(table, str | os.PathLike):
        with file_form(table, fields) as request:
            yield request
    elif hasattr(table, "__arrow_c_stream__"):
        content, categorical = _arrow_stream(table)
        # The target is left out, so that labels such as 0 and 1 keep their type.
        types = {name: "category" for name in categorical if name != fields.get("target")}
        types |= fields.get("types") or {}
        # A frame marks its own missing values, so a string such as "NA" is not one.
        yield _form("frame", content, {"missing": [], **given(fields), "types": types or None})
    else:
        yield _form("rows", _encode(_plain_rows(table)), fields)


@contextmanager
def to_score(table: Table, fields: Mapping[str, Any]) -> Iterator[Request]:
    """The body of a request whose table is parsed by a model's stored rules."""
    if isinstance(table, str | os.PathLike):
        with file_form(table, fields) as request:
            yield request
    elif hasattr(table, "__arrow_c_stream__"):
        yield _form("frame", _arrow_stream(table)[0], fields)
    else:
        yield as_json({**fields, "rows": _plain_rows(table)})


@contextmanager
def file_form(path: FilePath, fields: Mapping[str, Any]) -> Iterator[Request]:
    source = Path(path).expanduser()
    name = os.fsencode(source.name).decode(errors="replace")
    with source.open("rb") as file:
        # A pipe could not be sent a second time.
        yield _form(name, file if file.seekable() else file.read(), fields)


def suffix_of(path: FilePath) -> str:
    return Path(path).suffix.lower()


def check_csv_name(path: FilePath) -> None:
    if (suffix := suffix_of(path)) in _NOT_CSV:
        raise UsageError(f"the file would hold CSV, so end its name in .csv and not {suffix}")


@contextmanager
def writing(path: FilePath, *, scored_table: object = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. `path` must not be the input."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise UsageError(f"there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise UsageError(f"{path} is a folder or a device; name a file")
    source = Path(scored_table) if isinstance(scored_table, str | os.PathLike) else None
    if source and target.exists() and target.samefile(source.expanduser()):
        raise UsageError(f"{path} is the file to score; name another for the scores")
    with atomic_write(target, replace=True) as draft:
        yield draft


def _form(name: str, content: Any, fields: Mapping[str, Any]) -> Request:
    texts = {
        field: value if isinstance(value, str) else _encode(value).decode()
        for field, value in given(fields).items()
    }
    return {"files": {"file": (name, content)}, "data": texts, "headers": {}}


def _arrow_stream(frame: Any) -> tuple[bytes, list[str]]:
    """A frame as an Arrow IPC stream, and the names of its categorical columns."""
    import pyarrow as pa

    try:
        table = pa.table(frame)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        if not hasattr(frame, "astype"):
            raise
        # pandas lets a column of objects mix numbers and strings, as a spreadsheet does.
        mixed = frame.dtypes[frame.dtypes == "object"].index
        table = pa.table(frame.astype(dict.fromkeys(mixed, "string")))
    unnamed = [name for name in table.column_names if name.startswith("__index_level_")]
    table, sink = table.drop_columns(unnamed), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    categorical = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return sink.getvalue().to_pybytes(), categorical


def _plain_rows(rows: object) -> list[dict[str, Any]]:
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
        raise UsageError(
            "give a table as a path, a data frame or a list of {column: value} rows; "
            f"this {type(rows).__name__} is none of those"
        )
    return [{name: _plain(cell) for name, cell in row.items()} for row in rows]


def _plain(cell: Any) -> Any:
    if hasattr(cell, "dtype"):
        cell = _from_numpy(cell)
    # NaN, NaT and pandas' NA are the values that do not equal themselves.
    return cell if (cell == cell) is True else None


def _from_numpy(value: Any) -> Any:
    """Convert a NumPy or pandas value. A date becomes text, as `tolist` may give an integer."""
    if hasattr(value, "tolist") and value.dtype.kind != "M":
        return value.tolist()
    return str(value)


def _encode(value: Any) -> bytes:
    # Infinities are sent as strings, because null would mean a missing value.
    return to_json(value, inf_nan_mode="strings", fallback=_from_numpy)
