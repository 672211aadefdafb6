"""What the client raises."""

from woodlot_service.client._results import Job


class ClientError(Exception):
    """The base of the client's errors. Its text names the cause and the fix."""


class UsageError(ClientError, ValueError):
    """An argument cannot be used, so nothing was sent."""


class UnreachableError(ClientError):
    """No reply came, or none from Woodlot."""


class RefusedError(ClientError):
    """The server answered with an error. The text is the server's own."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class JobError(ClientError):
    """An awaited job failed or was cancelled."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.job = job
        self.code = job.error.code if job.error else job.status

    def __str__(self) -> str:
        outcome = (
            f"failed: {self.job.error.message}" if self.job.error else f"was {self.job.status}"
        )
        return f"job {self.job.id} {outcome}"
