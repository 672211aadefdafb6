"""The rival for one-row requests: a FastAPI route that parses the JSON, and predicts nothing.

It uses no pydantic model and no thread, and runs under our own uvicorn settings. Like the service,
it logs a line for each request. Its arguments are `--port N`.
"""

import gc
import logging
import sys

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json, to_json

from woodlot_service.app.server import UVICORN_OPTIONS


def main(port: str) -> None:
    app = FastAPI()

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        rows = from_json(await request.body())["rows"]
        return Response(to_json({"rows": len(rows)}), media_type="application/json")

    logging.basicConfig(level=logging.INFO)
    gc.freeze()
    uvicorn.run(app, port=int(port), **UVICORN_OPTIONS)


if __name__ == "__main__":
    main(sys.argv[-1])
