"""Finds the trees inside any predictor, and what each of their features stands for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.predictor import DerivedFeature, MissingIndicator, Predictor, normalised
from woodlot.schema import Label, Schema
from woodlot.schema.encoders import Feature, ModelColumn
from woodlot.trees.ensemble import TreePredictor


class TreeMember(NamedTuple):
    """The trees of one member of a model."""

    model: TreePredictor
    features: Sequence[Feature]
    place: tuple[str, ...]
    """The way to the member, such as ("member 2", "blender")."""


def tree_members_of(
    predictor: Predictor, schema: Schema, classes: Sequence[Label]
) -> list[TreeMember]:
    return list(_search(predictor, schema.features, (), classes))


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
    if isinstance(predictor, TreePredictor):
        yield TreeMember(predictor, features, place)
    for child in predictor.children(len(features), classes):
        child_features = features
        if child.features is not None:
            child_features = [_child_feature(source, features) for source in child.features]
        child_place = (*place, child.name) if child.name else place
        yield from _search(child.predictor, child_features, child_place, classes)


def _child_feature(
    source: int | DerivedFeature | MissingIndicator, parent_features: list[Feature]
) -> Feature:
    if isinstance(source, DerivedFeature):
        return Feature(ModelColumn(name=source.name, type="number", has_gaps=False))
    if isinstance(source, MissingIndicator):
        name = parent_features[source.feature].name
        return Feature(
            ModelColumn(
                name=name, type="category", categories=["present", "empty"], has_gaps=False
            ),
            kind="categorical",
        )
    return parent_features[source]
