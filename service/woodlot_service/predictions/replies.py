"""A model's answer as JSON or as CSV."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import from_json

from woodlot.base.errors import without_suggestion
from woodlot.base.warnings import (
    unique_warnings,
)
from woodlot.explain.contributions import Explanation
from woodlot.schema.tables import rename_kept_columns
from woodlot_service.http.replies import JsonList, Reply, csv_reply, json_reply
from woodlot_service.keys import KeyScope, may_read
from woodlot_service.predictions.scoring import Answer


def as_json(granted: KeyScope, answer: Answer) -> Reply:
    (model_id, model), scored, warnings, kept, row_numbers, explanations = answer
    reply: dict[str, Any] = {"model_id": model_id, "predictions": scored.predictions}
    if scored.probabilities is not None:
        reply |= {"classes": model.target.classes, "probabilities": scored.probabilities}
    if scored.scores is not None:
        reply |= {
            "positive_class": model.target.positive_class,
            "scores": scored.scores,
            "threshold": scored.threshold,
        }
    if scored.probabilities is not None and scored.threshold is None:
        reply["decision_rule"] = model.decision_rule
    if explanations is not None:
        reply["explanations"] = list(map(_explanation_fields, explanations))
    if kept:
        reply["kept"] = JsonList(kept)
    if row_numbers is not None:
        reply["row_numbers"] = row_numbers
    if not may_read(granted):
        warnings = [item | {"message": without_suggestion(item["message"])} for item in warnings]
    return json_reply(reply | {"warnings": unique_warnings(warnings)})


def as_csv(answer: Answer) -> Reply:
    (_, model), scored, _, kept, row_numbers, explanations = answer
    results: dict[str, Any] = model.result_columns(scored)
    if explanations is not None:
        fields = list(map(_explanation_fields, explanations))
        for name in ("class", "scale", "baseline", "output"):
            results[f"explanation_{name}"] = [each[name] for each in fields]
        for name in model.schema.names:
            results[f"contribution_{name}"] = [each.contributions[name] for each in explanations]
    if row_numbers is not None:
        results["row_number"] = row_numbers
    rows: Iterator[tuple[Any, ...]] = zip(*map(_python_values, results.values()), strict=True)
    names = list(results)
    if kept:
        kept_rows = chain.from_iterable(map(from_json, kept))
        rows = ((*own.values(), *row) for own, row in zip(kept_rows, rows, strict=True))
        names = rename_kept_columns(list(from_json(kept[0])[0]), results) + names
    return csv_reply(names, rows, headers_of(answer))


def _python_values(column: Any) -> Any:
    return map(column.item, range(len(column))) if isinstance(column, np.ndarray) else column


def headers_of(answer: Answer) -> dict[str, str]:
    """For a reply whose body has no place for the model's id, decision rule or warnings."""
    (model_id, model), codes = answer.served, [warning["code"] for warning in answer.warnings]
    if model.decision_rule == "class_costs" and answer.scored.threshold is None:
        codes.append("class_costs")
    listed = ", ".join(dict.fromkeys(codes))
    return {"Woodlot-Model": model_id} | ({"Woodlot-Warnings": listed} if listed else {})


def _explanation_fields(explanation: Explanation) -> dict[str, Any]:
    fields = dict(vars(explanation))
    return {"class": fields.pop("label")} | fields
