"""One log format for the API, the workers and their children."""

import logging


def configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("woodlot_service").setLevel(logging.INFO)
