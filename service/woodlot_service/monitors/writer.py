"""Buffers the predictions of one API process, and writes them to their monitors' logs."""

from typing import Annotated

from woodlot_service.http.state import app_state


class LogWriter:
    async def refresh(self) -> None:
        """Pick up a change to the monitors at once."""

    async def flush(self) -> None:
        """Write what is buffered. A route awaits this before it reads a log."""


CurrentLogWriter = Annotated[LogWriter, app_state("log_writer")]
