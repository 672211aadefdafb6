"""The rival for one-row requests: a route that is tuned by hand for one LightGBM model.

It checks nothing, uses no pandas, no pydantic model and no thread, and runs under our own uvicorn
settings. Its arguments are a pickle of the booster and its columns' categories, and `--port N`.
"""

import gc
import logging
import math
import pickle
import sys
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json, to_json

from woodlot_service.app.server import UVICORN_OPTIONS


def main(path: str, port: str) -> None:
    booster, codes = pickle.loads(Path(path).read_bytes())
    app = FastAPI()

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        rows = [
            [
                row[name] if known is None else known.get(row[name], math.nan)
                for name, known in codes
            ]
            for row in from_json(await request.body())["rows"]
        ]
        scores = booster.predict(np.array(rows, np.float64), num_threads=1).tolist()
        reply = {"predictions": [score >= 0.5 for score in scores], "scores": scores}
        return Response(to_json(reply), media_type="application/json")

    logging.basicConfig(level=logging.INFO)  # A line for each request, as ours writes.
    gc.freeze()
    uvicorn.run(app, port=int(port), **UVICORN_OPTIONS)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[-1])
