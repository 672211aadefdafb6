"""What the commands share: their exit codes, and the options that several of them take."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from typer.core import TyperGroup

from woodlot_service.cli.output import tell

FAILED, USAGE, UNREACHABLE, ALERTED, INTERRUPTED = 1, 2, 3, 4, 130

Item = TypeVar("Item")


def option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


AsJson = Annotated[bool, typer.Option("--json", help="Give the result as JSON.")]
Limit = Annotated[int, typer.Option(min=0, metavar="N", help="The most to list; 0 for all.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model's id, or an alias.")]
Name = Annotated[str | None, option("TEXT", "Its name in lists.", "--name")]
Notes = Annotated[str | None, option("TEXT", "Notes on the model, for its report.", "--notes")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Only print the job's id.")]
TableFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="CSV, xlsx, Parquet, Arrow or JSON, plain or gzipped.",
    ),
]

Force = Annotated[
    bool, typer.Option("--force", help="Move the alias even if that would break its callers.")
]
ExpectedModelId = Annotated[
    str | None, option("ID", "Move the alias only if it still serves this model.")
]
Note = Annotated[str | None, option("TEXT", "Why the alias moves, for its history.", "--note")]


def listed(texts: list[str] | None) -> list[str] | None:
    """The values of a repeated or comma-separated option. Double quotes protect a comma."""
    if not texts:
        return None
    return [item for text in texts for item in next(csv.reader([text], skipinitialspace=True))]


def newest(items: Iterator[Item], limit: int) -> list[Item]:
    """The first items of a list, as `--limit` asks."""
    taken = list(islice(items, limit or None))
    if next(items, None) is not None:
        tell(f"These are the newest {limit}; --limit 0 lists all.")
    return taken


class ListingGroup(TyperGroup):
    """A command group whose default command is `list`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] != "--help"):
            args = ["list", *args]
        return super().parse_args(ctx, args)


def stop(code: int, message: str) -> NoReturn:
    tell(f"woodlot: {message}")
    raise typer.Exit(code)
