"""Prints for the commands: results to stdout, and everything else to stderr.

Text from users' data is escaped, so it never acts as markup or as a terminal control code.
"""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from pydantic import BaseModel

    from woodlot_service.client import Notice

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED_WIDTH = 100_000


def printable(text: object) -> str:
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], str(text))


def show(line: str = "") -> None:
    typer.echo(printable(line))


def section(title: str) -> None:
    show()
    show(title)


def tell(message: str) -> None:
    typer.echo(printable(message), err=True)


def warn(warnings: Iterable["Notice"]) -> None:
    for warning in warnings:
        tell(f"Warning: {warning.message} [{warning.code}]")


def _as_sent(result: "BaseModel") -> dict[str, Any]:
    return result.model_dump(mode="json", exclude_unset=True)


def show_json(result: "BaseModel | Sequence[BaseModel]") -> None:
    content = list(map(_as_sent, result)) if isinstance(result, Sequence) else _as_sent(result)
    typer.echo(json.dumps(content))


def show_table(header: Sequence[object], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """Print a table without wrapping or truncation. A `>` in `align` right-aligns a column."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style=None, show_header=any(header))
    for title, side in zip(header, align.ljust(len(header)), strict=True):
        heading = Text.assemble((printable(title), "bold"))
        table.add_column(heading, justify="right" if side == ">" else "left")
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(cell)) for cell in row))
    console = Console(width=_UNLIMITED_WIDTH, height=1)
    with console.capture() as captured:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_fields(fields: dict[str, object]) -> None:
    show_table(["", ""], (item for item in fields.items() if item[1] not in (None, "")))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if 1000 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1000 else f"{value:.3g}"


def interval(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(number, ends)) if ends else "-"


def local_time(timestamp: datetime | None) -> str | None:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}" if timestamp else None
