"""The workers that `woodlot serve` starts, restarts and stops."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess

from woodlot_service.children import SPAWN
from woodlot_service.settings import Settings
from woodlot_service.worker.supervisor import run_worker

log = logging.getLogger(__name__)

_RESTART_SECONDS = 0.5
_GRACE_SECONDS = 8


@contextmanager
def running_workers(settings: Settings, count: int) -> Iterator[None]:
    workers = [_start(settings) for _ in range(count)]
    stopping = threading.Event()

    def restart_the_dead() -> None:
        while not stopping.wait(_RESTART_SECONDS):
            for slot, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning("Worker %s ended with exit code %s", worker.pid, worker.exitcode)
                    workers[slot] = _start(settings)

    keeper = threading.Thread(target=restart_the_dead, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(_GRACE_SECONDS)
            worker.kill()


def _start(settings: Settings) -> BaseProcess:
    worker = SPAWN.Process(target=run_worker, args=(settings,))
    worker.start()
    return worker
