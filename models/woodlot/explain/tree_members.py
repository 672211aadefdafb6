"""Finds the trees inside any predictor, and what each of their features stands for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.learners.adaboost import WeightedMedian
from woodlot.learners.bagging import Subspace
from woodlot.learners.stacking import Stack
from woodlot.learners.voting import Vote
from woodlot.predictor import Predictor, normalised
from woodlot.schema import Label, Schema
from woodlot.schema.encoders import ModelColumn
from woodlot.transforms.calibration import Calibrated
from woodlot.transforms.pca import Rotated
from woodlot.trees.ensemble import TreeEnsemble


class Feature(NamedTuple):
    column: ModelColumn
    part: str | None = None
    """One of a date's calendar parts."""
    owner: int | None = None
    """The input column's position; None for a feature that the model itself derives."""

    @property
    def name(self) -> str:
        return f"{self.column.name} ({self.part})" if self.part else self.column.name


class TreeMember(NamedTuple):
    """The trees of one member of a model."""

    model: TreeEnsemble | WeightedMedian
    features: Sequence[Feature]
    place: tuple[str, ...]
    """The way to the member, such as ("member 2", "blender")."""


def tree_members_of(
    predictor: Predictor, schema: Schema, classes: Sequence[Label]
) -> list[TreeMember]:
    features = [
        Feature(column, part, owner)
        for owner, column in enumerate(schema.columns)
        for part in (None, *column.calendar_parts)
    ]
    return list(_search(predictor, features, (), classes))


def split_importances(
    members: Sequence[TreeMember], n_columns: int
) -> tuple[Floats, Floats] | None:
    """Each input column's share of the loss that splits removed: in all, and for a mean split.

    Members measure loss in different units, so each has an equal say. Those that read derived
    features have none, and if there are no others there is no answer.
    """
    shares = []
    for model, features, _ in members:
        if all(feature.owner is not None for feature in features):
            nodes, is_split = model.trees.nodes, ~model.trees.is_leaf
            owners = np.array([feature.owner for feature in features])[nodes["feature"][is_split]]
            totals = np.bincount(owners, nodes["gain"][is_split], n_columns)
            counts = np.bincount(owners, minlength=n_columns)
            shares.append([normalised(totals), normalised(totals / counts.clip(1))])
    if not shares:
        return None
    in_all, per_split = np.sum(shares, axis=0)
    return normalised(in_all), normalised(per_split)


def _search(
    predictor: Predictor, features: list[Feature], place: tuple[str, ...], classes: Sequence[Label]
) -> Iterator[TreeMember]:
    match predictor:
        case TreeEnsemble() | WeightedMedian():
            yield TreeMember(predictor, features, place)
        case Calibrated():
            yield from _search(predictor.predictor, features, place, classes)
        case Subspace():
            seen = [features[index] for index in predictor.columns]
            yield from _search(predictor.inner, seen, place, classes)
        case Rotated():
            yield from _search(predictor.inner, _rotated(predictor, features), place, classes)
        case Vote() | Stack():
            for number, member in enumerate(predictor.members, 1):
                yield from _search(member, features, (*place, f"member {number}"), classes)
    if isinstance(predictor, Stack):
        blended = _scores(predictor, classes) + (features if predictor.passthrough else [])
        yield from _search(predictor.blender, blended, (*place, "blender"), classes)


def _rotated(rotation: Rotated, features: list[Feature]) -> list[Feature]:
    components = [_derived(f"component {index + 1}") for index in range(rotation.axes.shape[1])]
    flag = ModelColumn(name="", type="category", categories=["present", "empty"], has_gaps=False)
    flags = [
        Feature(flag.model_copy(update={"name": features[index].name}))
        for index in rotation.flagged
    ]
    return components + flags + [each for each in features if each.column.holds_strings]


def _scores(stack: Stack, classes: Sequence[Label]) -> list[Feature]:
    endings = [f" for {label}" for label in classes[-stack.scores_per_member :]] or [""]
    numbers = range(1, len(stack.members) + 1)
    return [_derived(f"member {number}'s score{end}") for number in numbers for end in endings]


def _derived(name: str) -> Feature:
    return Feature(ModelColumn(name=name, type="number", has_gaps=False))
