"""`@with_client`: connects a command to a server, and adds the options that this takes.

Typer reads a command's options from its signature, so the decorator rewrites the signature.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot_service.cli.options import FAILED, UNREACHABLE, USAGE, listed, option, stop

if TYPE_CHECKING:
    from woodlot_service.client import Client

_SERVER_OPTIONS = {
    "url": Annotated[
        str | None, option("URL", "By default WOODLOT_URL, or else http://127.0.0.1:8000.", "--url")
    ],
    "api_key": Annotated[str | None, option("KEY", "By default WOODLOT_API_KEY.")],
}
_READING_OPTIONS = {
    "sheet": Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")],
    "delimiter": Annotated[str | None, option("CHAR", "The character between cells, or tab.")],
    "encoding": Annotated[str | None, option("NAME", "The text encoding, such as cp1252.")],
    "header_row": Annotated[int | None, option("LINE", "The line of the names; 0 for none.")],
    "header_lines": Annotated[int | None, option("COUNT", "How many lines the header takes.")],
    "quotes": Annotated[
        bool | None, typer.Option("--quotes/--no-quotes", help="Whether quotes enclose cells.")
    ],
    "keep_all_rows": Annotated[
        bool | None, typer.Option("--keep-all-rows", help="Keep blank rows and totals rows too.")
    ],
    "decimal": Annotated[str | None, option("MARK", "The decimal mark: a point or a comma.")],
    "day_first": Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2024.")
    ],
    "missing": Annotated[list[str] | None, option("A,B", "Spellings of a missing value.")],
}
"""How a table's file is read, by the names of the request's fields."""


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Fill a command's parameters `client` and, if it has one, `reading` from shared options.

    `client` is made from `--url` and `--api-key`, and `reading` is a dict of the reading options.
    """
    own = dict(inspect.signature(command).parameters)
    del own["client"]
    reads_table = own.pop("reading", None) is not None
    shared = _READING_OPTIONS | _SERVER_OPTIONS if reads_table else _SERVER_OPTIONS
    parameters = [*own.values()] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in shared.items()
    ]

    @functools.wraps(command)
    def run(*, url: str | None, api_key: str | None, **arguments: Any) -> None:
        if reads_table:
            reading = {name: arguments.pop(name) for name in _READING_OPTIONS}
            arguments["reading"] = reading | {"missing": listed(reading["missing"])}
        with _connected(url, api_key) as client:
            command(client, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


@contextmanager
def _connected(url: str | None, api_key: str | None) -> Iterator["Client"]:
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
        message = str(error).replace("with POST /evaluations", "with `woodlot evaluate`")
        if isinstance(error, RefusedError) and error.status == 401:
            message += "; here, set WOODLOT_API_KEY or pass --api-key"
        stop(FAILED, message)
