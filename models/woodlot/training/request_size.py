"""Measures how much work a training request asks for, before any of it is done."""

from collections.abc import Iterable
from typing import Any

from woodlot.base.errors import InputError
from woodlot.learners.base import Learner
from woodlot.learners.meta_estimators import HeterogeneousEnsemble
from woodlot.training.catalogue import ALGORITHMS
from woodlot.training.request import Candidate

_MOST_MEMBERS = 2000
_MOST_CHARACTERS = 8 << 20
_SELF_SIZED_TREES = 1000
"""What a learner counts as when its request does not say how many trees it grows."""
_ENTRIES = {kind: entry for entry in ALGORITHMS.values() for kind in entry.learners.values()}


class TextBudget:
    """Bounds the work of writing candidates out, in which a short request multiplies."""

    def __init__(self) -> None:
        self._characters = 0

    def write_out(self, candidate: Candidate) -> str:
        text = repr(candidate)
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            raise InputError(
                "too_many_candidates",
                f"written out in full, the candidates pass the limit of {_MOST_CHARACTERS >> 20} "
                "MB; list fewer or shorter values",
            )
        return text


def check_extent(candidates: Iterable[Candidate]) -> None:
    """Refuse candidates that would take long even to check."""
    budget, n_members = TextBudget(), 0
    for candidate in candidates:
        budget.write_out(candidate)
        n_members += _count_members(candidate.params)
        if n_members > _MOST_MEMBERS:
            raise InputError(
                "too_many_members",
                f"the request nests more than the limit of {_MOST_MEMBERS:,} learners over all its "
                "candidates; list fewer, or repeat one with 'bagging'",
            )


def count_trees(learner: Learner, n_classes: int) -> int:
    """The trees that a request asks of one fit. A model that is no tree counts as one.

    A learner that chooses its own size counts as `_SELF_SIZED_TREES`, though it may grow many
    more: the time limit bounds those, and counting its most would refuse tables of many classes.
    """
    entry, params = _ENTRIES[type(learner)], learner.get_params(deep=False)
    if isinstance(learner, HeterogeneousEnsemble) and learner.estimators is not None:
        members = [each for each in learner.estimators if isinstance(each, Learner)]
        n_fits = int(params.get("cv", 0)) + 1
        blenders = [params["final_estimator"]] if params.get("final_estimator") is not None else []
        in_members = sum(count_trees(each, n_classes) for each in members)
        return n_fits * in_members + sum(count_trees(each, n_classes) for each in blenders)
    sizes_itself = not entry.takes_params or params.get("n_estimators", 1) is None
    if sizes_itself or isinstance(learner, HeterogeneousEnsemble):
        blender = params.get("final_estimator")
        return _SELF_SIZED_TREES + (0 if blender is None else count_trees(blender, n_classes))
    n_rounds: int = params.get("n_estimators", 1) * params.get("n_rounds", 1)
    if params.get("estimator") is not None:
        return n_rounds * count_trees(params["estimator"], n_classes)
    return n_rounds * n_classes if n_classes > 2 and entry.has_tree_per_class else n_rounds


def _count_members(value: Any, level: int = 1) -> int:
    """A member counts once for each learner above it, since each of those checks it again."""
    if isinstance(value, dict) and "algorithm" in value:
        return level + _count_members(list(value.values()), level + 1)
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return sum(_count_members(part, level) for part in parts)
    return 0
