"""What the client commands share: their options, their connection and their exit codes."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import typer
from typer.core import TyperGroup

from woodlot_service.cli.output import tell

if TYPE_CHECKING:
    from woodlot_service.client import Client

FAILED, USAGE, UNREACHABLE, ALERTED, INTERRUPTED = 1, 2, 3, 4, 130

Item = TypeVar("Item")


def option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


Url = Annotated[
    str | None, option("URL", "By default WOODLOT_URL, or else http://127.0.0.1:8000.", "--url")
]
ApiKey = Annotated[str | None, option("KEY", "By default WOODLOT_API_KEY.")]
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

Sheet = Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")]
Delimiter = Annotated[str | None, option("CHAR", "The character between cells, or tab.")]
Encoding = Annotated[str | None, option("NAME", "The text encoding, such as cp1252.")]
HeaderRow = Annotated[int | None, option("LINE", "The line of the names; 0 for none.")]
HeaderLines = Annotated[int | None, option("COUNT", "How many lines the header takes.")]
Quotes = Annotated[
    bool | None, typer.Option("--quotes/--no-quotes", help="Whether quotes enclose cells.")
]
KeepAllRows = Annotated[
    bool | None, typer.Option("--keep-all-rows", help="Keep blank rows and totals rows too.")
]
Decimal = Annotated[str | None, option("MARK", "The decimal mark: a point or a comma.")]
DayFirst = Annotated[
    bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")
]
Missing = Annotated[list[str] | None, option("A,B", "Spellings of a missing value.")]


def reading_fields(context: typer.Context) -> dict[str, Any]:
    """The reading options as request fields. The command's parameters must have these names."""
    names = ["sheet", "delimiter", "encoding", "header_row", "decimal", "day_first"]
    names += ["header_lines", "quotes", "keep_all_rows"]
    fields = {name: context.params[name] for name in names}
    return fields | {"missing": listed(context.params["missing"])}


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


@contextmanager
def connected(url: str | None, api_key: str | None) -> Iterator["Client"]:
    """Yield a client, and turn any of its errors into a message and an exit code."""
    from woodlot_service.client import (
        Client,
        ClientError,
        RefusedError,
        UnreachableError,
        UsageError,
    )

    try:
        with Client(url, api_key) as client:
            yield client
    except UsageError as error:
        stop(USAGE, str(error))
    except UnreachableError as error:
        stop(UNREACHABLE, str(error))
    except BrokenPipeError:
        raise  # A reader such as `head` closed the pipe. Typer then exits quietly.
    except (ClientError, OSError) as error:
        lacks_key = isinstance(error, RefusedError) and error.status == 401
        message = str(error).replace("with POST /evaluations", "with `woodlot evaluate`")
        stop(FAILED, message + "; here, set WOODLOT_API_KEY or pass --api-key" * lacks_key)


def stop(code: int, message: str) -> NoReturn:
    tell(f"woodlot: {message}")
    raise typer.Exit(code)
