"""Moves an alias to a retrained model, if a paired comparison shows that model to be better."""

from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from woodlot.evaluation import METRICS
from woodlot.evaluation.comparison import MetricDifference
from woodlot_service.models.aliases import add_to_history, switch_alias
from woodlot_service.models.compatibility import BreakingChanges
from woodlot_service.models.store import find_model
from woodlot_service.storage.database import find
from woodlot_service.storage.tables import AliasRecord, ModelRecord

_VERDICTS = {
    "better": "is better than",
    "worse": "is worse than",
    "no_clear_difference": "is not clearly better than",
    None: "cannot be compared with",
}


class Promotion(BaseModel):
    """Whether a retraining moved its alias, and why."""

    alias: str | None = Field(description="The alias that may move. Null unless `if_better`.")
    metric: str = Field(description="The metric that decides. It is fixed before the training.")
    promoted: bool | None = Field(None, description="Null until the job has succeeded.")
    reason: str | None = Field(None, description="Why the alias moved or not, with the numbers.")


class ModelPair(NamedTuple):
    """A retrained model and the one that it was compared with."""

    new_id: str
    old_id: str
    n_rows: int
    difference: MetricDifference | None
    """That of the deciding metric, if the rows have that metric."""


def promote(promotion: Promotion, pair: ModelPair, session: Session) -> dict[str, Any]:
    """Decide, in the transaction that publishes the new model. Returns the job's `promotion`."""
    name, finding = promotion.alias, _describe(pair, promotion.metric)
    alias = find(session, AliasRecord, name, lock=True) if name else None
    promoted = False
    if name is None:
        reason = f"{finding} No promotion was asked for."
    elif alias is None:
        reason = f"{finding} The alias {name!r} was deleted meanwhile."
    else:
        new = find_model(session, pair.new_id)
        obstacle = _obstacle(session, alias, new, pair)
        promoted = obstacle is None
        reason = f"{finding} The alias {name!r} {obstacle or 'moved to it'}."
        if promoted:
            switch_alias(alias, new, BreakingChanges([], []), reason)
        else:
            add_to_history(alias, "keep", reason)
    decided = promotion.model_copy(update={"promoted": promoted, "reason": reason})
    return {"promotion": decided.model_dump()}


def _obstacle(
    session: Session, alias: AliasRecord, new: ModelRecord, pair: ModelPair
) -> str | None:
    """The end of a sentence on why the alias stays, or None if it may move."""
    if pair.difference is None or pair.difference.verdict != "better":
        return "did not move"
    if alias.model_id != pair.old_id:
        return f"did not move, because it was switched to {alias.model_id} meanwhile"
    causes = BreakingChanges.between(find_model(session, alias.model_id), new).causes
    return f"did not move, because its callers would break: {'; '.join(causes)}" if causes else None


def _describe(pair: ModelPair, metric: str) -> str:
    found = pair.difference
    opening = (
        f"On the newest {pair.n_rows:,} labelled rows, the retrained model {pair.new_id} "
        f"{_VERDICTS[found.verdict if found else None]} {pair.old_id}"
    )
    if found is None or found.interval is None:
        return f"{opening}: the difference in {metric} has no interval."
    low, high = found.interval
    better = "higher" if METRICS[metric].direction == "maximize" else "lower"
    return (
        f"{opening}: its {metric} is {found.value:.4g} against {found.against:.4g}, a difference "
        f"of {found.difference:+.3g} (95% interval {low:+.3g} to {high:+.3g}; {better} is better)."
    )
