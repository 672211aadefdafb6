"""A stored model's tree in the form that was asked for."""

from typing import Literal

from fastapi import Response

from woodlot.explain.drawing import DEFAULT_DEPTH, draw
from woodlot.model.trained import TrainedModel
from woodlot_service.http.replies import json_reply

Format = Literal["json", "text", "svg"]

FORMATS: dict[str, Format] = {
    "application/json": "json",
    "text/plain": "text",
    "image/svg+xml": "svg",
}


def tree_reply(
    model_id: str, model: TrainedModel, number: int, format: Format, depth: int | None
) -> Response:
    tree = model.tree(number, depth=depth or (DEFAULT_DEPTH if format == "svg" else None))
    if format == "svg":
        reply = Response(draw(tree), media_type="image/svg+xml")
    elif format == "text":
        reply = Response(tree.as_rules(), media_type="text/plain")
    else:
        reply = json_reply({"model_id": model_id} | tree.as_json()).response()
    reply.headers["Vary"] = "Accept"
    return reply
