"""Finds the trees inside a model, and shows one in the user's terms, as JSON or if-then rules.

Splits name input columns, categories and dates, not feature indices and codes. Node values are
rescaled to the scale on which the model is explained. `drawing` renders the same view as SVG.
"""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.explain.contributions import Scale
from woodlot.objectives.links import LINKS
from woodlot.predictor import DerivedFeature, MissingIndicator, Predictor
from woodlot.schema import Label, Schema, Target
from woodlot.schema.encoders import Feature, ModelColumn
from woodlot.trees.ensemble import Combination, TreeEnsemble, TreePredictor
from woodlot.trees.format import LEAF
from woodlot.trees.imported import ImportedEnsemble

MAX_NODES = 50_000

_BRIEF_LENGTH = 26
_MAX_CATEGORIES_NAMED = 10


class TreeMember(NamedTuple):
    """A predictor that holds trees, with a description of each feature that it reads."""

    predictor: TreePredictor
    features: Sequence[Feature]
    path: tuple[str, ...]
    """The names of the children that lead to it, such as ("member 2", "member 1")."""


class SplitCondition(NamedTuple):
    """A split. The left side takes values up to `threshold`, or those in `categories`."""

    feature: Feature
    threshold: float | str | None
    categories: list[Any] | None
    missing_goes_left: bool

    @classmethod
    def from_node(cls, feature: Feature, node: Any, listed: list[int]) -> "SplitCondition":
        """The condition of a stored node, whose left side takes the category codes in `listed`."""
        threshold, missing_left = float(node["threshold"]), bool(node["missing_goes_left"])
        if node["is_categorical"]:
            names = [feature.column.categories[code] for code in listed]
            return cls(feature, None, names, missing_left)
        if feature.kind == "ordinal":
            lower = [
                name for rank, name in enumerate(feature.column.categories) if rank <= threshold
            ]
            return cls(feature, None, lower, missing_left)
        if feature.kind == "boolean":
            booleans = [value for value in (False, True) if value <= threshold]
            return cls(feature, None, booleans, missing_left)
        if threshold == -math.inf:  # Only missing values go left.
            return cls(feature, None, [], missing_left)
        return cls(feature, feature.format_threshold(threshold), None, missing_left)

    def describe(self, *, left: bool, brief: bool = False) -> str:
        """The condition for one side, worded to follow the feature's name, such as "≤ 3, or empty".

        A long list of categories is cut short, and the rest are counted. `brief` cuts it shorter,
        and rounds the threshold.
        """
        takes_missing = left == self.missing_goes_left and self.feature.column.has_gaps
        suffix = ", or empty" if takes_missing else ""
        if self.categories is None:
            threshold = self.threshold
            if isinstance(threshold, float):
                threshold = _format_number(threshold, 6 if brief else 15)
            return f"{'≤' if left else '>'} {threshold}{suffix}"
        if not self.categories:
            return "is empty" if left else "is not empty"
        named, is_negated = self._shorter_side(self.categories, left)
        if not named:
            return "is not empty" if is_negated else "is empty"
        if brief:
            prefix = "not " if is_negated else ""
            return prefix + _abbreviate(named, _BRIEF_LENGTH - len(prefix + suffix)) + suffix
        verbs = ("is not", "is none of") if is_negated else ("is", "is one of")
        shown, omitted = named[:_MAX_CATEGORIES_NAMED], named[_MAX_CATEGORIES_NAMED:]
        quoted = ", ".join(json.dumps(category, ensure_ascii=False) for category in shown)
        more = f" and {len(omitted):,} more" if omitted else ""
        return f"{verbs[len(named) > 1]} {printable(quoted)}{more}{suffix}"

    def _shorter_side(self, listed: list[Any], left: bool) -> tuple[list[Any], bool]:
        """The categories to name, and whether to negate them because they are the other side's."""
        feature, taken = self.feature, set(listed)
        known: list[Any] = [False, True] if feature.kind == "boolean" else feature.column.categories
        rest = [category for category in known if category not in taken]
        own, other = (listed, rest) if left else (rest, listed)
        return (other, True) if len(own) > len(other) + 1 else (own, False)


class ViewNode(NamedTuple):
    """One node of a `TreeView`. `parent` is an index into the view's nodes."""

    depth: int
    weight: float
    values: list[float]
    parent: int | None
    is_left: bool
    condition: SplitCondition | None
    """None at a leaf, and where the view is truncated."""
    gain: float
    is_truncated: bool


class ValueMeaning(NamedTuple):
    """What a tree's node values mean, and how they combine with those of the other trees."""

    combination: Combination
    scale: Scale
    classes: list[Label]
    """The class of each of a node's values; empty for regression."""
    base: list[float] | None = None
    """The base score that a sum starts from."""


@dataclass(frozen=True, eq=False)
class TreeView:
    """One tree, ready to be displayed."""

    number: int
    n_trees: int
    member: str | None
    meaning: ValueMeaning
    target: Target
    nodes: list[ViewNode]
    """Depth first, so a left child directly follows its parent."""
    imported: ImportedEnsemble | None = None
    """The tree's predictor, if it follows another library's rules."""

    @property
    def title(self) -> str:
        place = f", in {self.member}" if self.member else ""
        return f"Tree {self.number} of {self.n_trees:,}{place}"

    @property
    def caption(self) -> str:
        if self.imported is None or not len(self.imported.missing_features):
            return self._leaf_caption
        return f"{self._leaf_caption} The value {self.imported.missing:g} counts as empty."

    @property
    def _leaf_caption(self) -> str:
        combination, scale, classes, _ = self.meaning
        name = printable(self.target.name)
        if combination != "sum":
            what = "each class's share of" if classes else "a value of"
            return f"A leaf gives {what} {name}."
        subject = f"{name} = {printable(classes[0])}" if len(classes) == 1 else name
        scale_name = "prediction" if scale == "value" else scale.replace("_", " ")
        return f"A leaf adds to the {scale_name} of {subject}."

    def format_value(self, node: ViewNode, digits: int) -> str:
        """A node's value as text. With several classes, only the largest value is shown."""
        combination, scale, classes, _ = self.meaning
        best = int(np.argmax(node.values))
        value = node.values[best]
        if scale == "probability":
            return f"{printable(classes[best])} {format_percent(value)}"
        if node.parent is None and any(abs(value) < 1e-9 * abs(n.values[best]) for n in self.nodes):
            value = 0.0  # The root's leaves cancel out, and the rest is rounding error.
        text = ("+" if combination == "sum" and value > 0 else "") + _format_number(value, digits)
        return f"{printable(classes[best])} {text}" if len(classes) > 1 else text

    def weight_fraction(self, node: ViewNode) -> float:
        """The fraction of the training weight that reaches a node."""
        return node.weight / (self.nodes[0].weight or 1.0)

    def incoming_condition(self, node: ViewNode) -> SplitCondition | None:
        """The parent's split, which leads to this node. None for the root."""
        return None if node.parent is None else self.nodes[node.parent].condition

    def as_rules(self) -> str:
        """The tree as indented if-then rules."""
        lines = [f"{self.title}. {self.caption}"]
        for node in self.nodes:
            rule = "always"
            if condition := self.incoming_condition(node):
                name = printable(condition.feature.name)
                rule = f"if {name} {condition.describe(left=node.is_left)}"
            elif node.condition:
                continue
            if node.condition is None:
                more = ", splits further" if node.is_truncated else ""
                percent = format_percent(self.weight_fraction(node))
                rule += f": {self.format_value(node, 6)} ({percent} of rows{more})"
            lines.append("    " * (node.depth - 1) + rule)
        return "\n".join(lines) + "\n"

    def as_json(self) -> dict[str, Any]:
        right_children = {
            node.parent: index for index, node in enumerate(self.nodes) if not node.is_left
        }
        nodes = [
            {
                "depth": node.depth,
                "weight": node.weight,
                "values": node.values,
                "truncated": node.is_truncated,
                "split": node.condition
                and self._split_as_json(node.condition, index, right_children[index]),
            }
            for index, node in enumerate(self.nodes)
        ]
        head = {"tree": self.number, "trees": self.n_trees, "member": self.member}
        return head | self.meaning._asdict() | {"nodes": nodes}

    def _split_as_json(
        self, condition: SplitCondition, position: int, right: int
    ) -> dict[str, Any]:
        left, column = position + 1, condition.feature.column
        heavier = left if self.nodes[left].weight > self.nodes[right].weight else right
        unseen = heavier if self.imported is None else right
        missing = left if condition.missing_goes_left else right
        return {
            "column": column.name,
            "part": condition.feature.part,
            "threshold": condition.threshold,
            "categories": condition.categories,
            "left": left,
            "right": right,
            "missing": missing,
            "unseen": {"categorical": unseen, "ordinal": missing}.get(condition.feature.kind),
            "gain": self.nodes[position].gain,
        }


def tree_members_of(
    predictor: Predictor, schema: Schema, classes: Sequence[Label]
) -> list[TreeMember]:
    """Every `TreeMember` inside `predictor`, depth first."""
    features = [_named_by_class(feature, classes) for feature in schema.features]
    return list(_find_members(predictor, features, (), classes))


def view_tree(
    members: Sequence[TreeMember], target: Target, number: int, depth: int | None
) -> TreeView:
    """A view of tree `number`, down to `depth`. Trees are numbered from 0 across all members."""
    ends = np.cumsum([0, *(len(member.predictor.trees) for member in members)]).tolist()
    if not 0 <= number < ends[-1]:
        hint = f"its trees are numbered 0 to {ends[-1] - 1}" if members else "it holds no trees"
        raise InputError("tree_not_found", f"the model has no tree {number}; {hint}")
    member_index = int(np.searchsorted(ends, number, side="right")) - 1
    member, index = members[member_index], number - ends[member_index]
    meaning, factor = _value_meaning(member, index, target)
    nodes = _collect_nodes(member, index, factor, depth)
    imported = member.predictor if isinstance(member.predictor, ImportedEnsemble) else None
    path = ", ".join(member.path) or None
    return TreeView(number, ends[-1], path, meaning, target, nodes, imported)


def _named_by_class(feature: Feature, classes: Sequence[Label]) -> Feature:
    """Where a text has a score for each class, name the class in place of the score's number."""
    if feature.score_index is None or feature.column.n_scores != len(classes):
        return feature
    return feature._replace(part=f"text score for {classes[feature.score_index]}")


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
        if not source.is_operator:
            return Feature(ModelColumn(name=source.name, type="number", has_gaps=False))
        operands = [parent_features[at] for at in source.sources]
        name = f" {source.name} ".join(operand.name for operand in operands)
        owners = tuple(operand.owner for operand in operands)
        return Feature(ModelColumn(name=name, type="number", has_gaps=True), operand_owners=owners)
    if isinstance(source, MissingIndicator):
        name = parent_features[source.feature].name
        categories = ["present", "empty"]
        column = ModelColumn(name=name, type="category", categories=categories, has_gaps=False)
        return Feature(column, kind="categorical")
    return parent_features[source]


def _value_meaning(member: TreeMember, index: int, target: Target) -> tuple[ValueMeaning, float]:
    """The meaning of one tree's values, and the factor that converts stored values to it."""
    predictor, classes = member.predictor, target.classes
    scale: Scale = "probability" if classes else "value"
    if predictor.combination != "sum":
        return ValueMeaning(predictor.combination, scale, classes), 1.0
    assert isinstance(predictor, TreeEnsemble)  # A sum needs a base score and a link.
    factor, base = 1 / predictor.divisor, predictor.base
    if predictor.link != "identity":
        scale = LINKS[predictor.link].scale
    if predictor.link == "logistic":
        positive = 1 if target.positive_index is None else target.positive_index
        classes, factor = [classes[positive]], factor if positive else -factor
    if predictor.trees.values.shape[1] < len(base):  # Each round has one tree per class.
        own_class = slice(index % len(base), index % len(base) + 1)
        classes, base = classes[own_class], base[own_class]
    return ValueMeaning("sum", scale, classes, (base * factor).tolist()), factor


def _collect_nodes(
    member: TreeMember, index: int, factor: float, max_depth: int | None
) -> list[ViewNode]:
    """The nodes of the member's tree number `index`, depth first."""
    trees = member.predictor.trees
    root, listed_ends = int(trees.roots[index]), np.cumsum(trees.nodes["n_listed"])
    nodes: list[ViewNode] = []
    stack: list[tuple[int, int, int | None, bool]] = [(root, 0, None, True)]
    while stack:
        if len(nodes) == MAX_NODES:
            message = f"the tree has more than {MAX_NODES:,} nodes; set a lower 'depth', such as 12"
            raise InputError("tree_too_large", message)
        position, depth, parent, is_left = stack.pop()
        stored, condition = trees.nodes[position], None
        is_split = bool(stored["feature"] != LEAF)
        if is_split and depth != max_depth:
            end, left = listed_ends[position], root + int(stored["left"])
            listed = trees.categories[end - stored["n_listed"] : end].tolist()
            condition = SplitCondition.from_node(member.features[stored["feature"]], stored, listed)
            stack += [(left + side, depth + 1, len(nodes), side == 0) for side in (1, 0)]
        values: Floats = trees.values[position] * factor
        weight, gain = float(stored["weight"]), float(stored["gain"])
        is_truncated = is_split and condition is None
        nodes.append(
            ViewNode(depth, weight, values.tolist(), parent, is_left, condition, gain, is_truncated)
        )
    return nodes


def format_percent(fraction: float) -> str:
    if 0 < fraction < 5e-4:
        return "<0.1%"
    return f"{fraction:.0%}" if 0.095 <= fraction < 0.995 or fraction == 1 else f"{fraction:.1%}"


def printable(text: object) -> str:
    """`text` with line breaks and control characters escaped, so that it stays on one line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def _format_number(number: float, digits: int) -> str:
    """Round to `digits` significant digits, but keep every digit before the decimal point."""
    return f"{number + 0.0:.{max(digits, min(len(f'{abs(number):.0f}'), 15))}g}"


def _abbreviate(categories: list[Any], max_length: int) -> str:
    """As many categories as fit in `max_length`, and a count of the rest, such as "a, b +4"."""
    names = [
        printable(value) if isinstance(value, str) else json.dumps(value) for value in categories
    ]
    for count in range(min(len(names), max_length), 0, -1):
        text = ", ".join(names[:count]) + (f" +{len(names) - count}" if names[count:] else "")
        if len(text) <= max_length:
            break
    return text
