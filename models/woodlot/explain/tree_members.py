"""Finds the trees inside any predictor, and traces their features back to input columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from woodlot.predictor import DerivedFeature, MissingIndicator, Predictor
from woodlot.schema import Label, Schema
from woodlot.schema.encoders import Feature, ModelColumn
from woodlot.trees.ensemble import TreePredictor


class TreeMember(NamedTuple):
    """A predictor that holds trees, with a description of each feature that it reads."""

    predictor: TreePredictor
    features: Sequence[Feature]
    path: tuple[str, ...]
    """The names of the children that lead to it, such as ("member 2", "blender")."""


def tree_members_of(
    predictor: Predictor, schema: Schema, classes: Sequence[Label]
) -> list[TreeMember]:
    """Every `TreeMember` inside `predictor`, depth first."""
    return list(_find_members(predictor, schema.features, (), classes))


def _find_members(
    predictor: Predictor, features: list[Feature], path: tuple[str, ...], classes: Sequence[Label]
) -> Iterator[TreeMember]:
    if isinstance(predictor, TreePredictor):
        yield TreeMember(predictor, features, path)
    for child in predictor.children(len(features), classes):
        child_features = features
        if child.features is not None:
            child_features = [_child_feature(source, features) for source in child.features]
        child_path = (*path, child.name) if child.name else path
        yield from _find_members(child.predictor, child_features, child_path, classes)


def _child_feature(
    source: int | DerivedFeature | MissingIndicator, parent_features: list[Feature]
) -> Feature:
    if isinstance(source, DerivedFeature):
        return Feature(ModelColumn(name=source.name, type="number", has_gaps=False))
    if isinstance(source, MissingIndicator):
        name = parent_features[source.feature].name
        categories = ["present", "empty"]
        column = ModelColumn(name=name, type="category", categories=categories, has_gaps=False)
        return Feature(column, kind="categorical")
    return parent_features[source]
