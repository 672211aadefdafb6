"""One of a model's trees for people to read, and its forms as JSON and as rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.errors import InputError
from woodlot.explain.conditions import Question, printable, rounded
from woodlot.explain.contributions import Scale
from woodlot.explain.tree_members import TreeMember
from woodlot.objectives.links import LINKS
from woodlot.schema import Label, Target
from woodlot.trees.ensemble import Combination, TreeEnsemble
from woodlot.trees.format import LEAF

MAX_NODES = 50_000


class Node(NamedTuple):
    depth: int
    weight: float
    values: list[float]
    parent: int | None
    is_left: bool
    question: Question | None
    """None at a leaf, and where the tree was cut short."""
    gain: float
    is_truncated: bool


class Meaning(NamedTuple):
    """What a tree's values are, and how its member puts them together with the other trees'."""

    combination: Combination
    scale: Scale
    classes: list[Label]
    """The class of each of a node's values; empty for regression."""
    base: list[float] | None = None
    """What a sum starts from."""


@dataclass(frozen=True, eq=False)
class TreeView:
    number: int
    n_trees: int
    member: str | None
    meaning: Meaning
    target: Target
    nodes: list[Node]
    """Depth first, so a left child directly follows its parent."""

    @property
    def title(self) -> str:
        place = f", in {self.member}" if self.member else ""
        return f"Tree {self.number} of {self.n_trees:,}{place}"

    @property
    def caption(self) -> str:
        combination, scale, classes, _ = self.meaning
        name = printable(self.target.name)
        if combination != "sum":
            what = "each class's share of" if classes else "a value of"
            return f"A leaf gives {what} {name}."
        whose = f"{name} = {printable(classes[0])}" if len(classes) == 1 else name
        scale_name = "prediction" if scale == "value" else scale.replace("_", " ")
        return f"A leaf adds to the {scale_name} of {whose}."

    def outcome(self, node: Node, digits: int) -> str:
        """A node's value in words. Of several classes, the one that it favours."""
        combination, scale, classes, _ = self.meaning
        best = int(np.argmax(node.values))
        value = node.values[best]
        if scale == "probability":
            return f"{printable(classes[best])} {percent(value)}"
        if node.parent is None and any(abs(value) < 1e-9 * abs(n.values[best]) for n in self.nodes):
            value = 0.0  # Its leaves cancel, and what is left is an error of rounding.
        amount = ("+" if combination == "sum" and value > 0 else "") + rounded(value, digits)
        return f"{printable(classes[best])} {amount}" if len(classes) > 1 else amount

    def share(self, node: Node) -> float:
        return node.weight / (self.nodes[0].weight or 1.0)

    def asked(self, node: Node) -> Question | None:
        """The question whose answer leads to a node."""
        return None if node.parent is None else self.nodes[node.parent].question

    def as_rules(self) -> str:
        lines = [f"{self.title}. {self.caption}"]
        for node in self.nodes:
            rule = "always"
            if question := self.asked(node):
                rule = f"if {printable(question.feature.name)} {question.answer(left=node.is_left)}"
            elif node.question:
                continue
            if node.question is None:
                more = ", splits further" if node.is_truncated else ""
                rule += f": {self.outcome(node, 6)} ({percent(self.share(node))} of rows{more})"
            lines.append("    " * (node.depth - 1) + rule)
        return "\n".join(lines) + "\n"

    def as_json(self) -> dict[str, Any]:
        rights = {node.parent: at for at, node in enumerate(self.nodes) if not node.is_left}
        nodes = [
            {
                "depth": node.depth,
                "weight": node.weight,
                "values": node.values,
                "truncated": node.is_truncated,
                "split": node.question and self._split(node.question, at, rights[at]),
            }
            for at, node in enumerate(self.nodes)
        ]
        head = {"tree": self.number, "trees": self.n_trees, "member": self.member}
        return head | self.meaning._asdict() | {"nodes": nodes}

    def _split(self, question: Question, position: int, right: int) -> dict[str, Any]:
        left, column = position + 1, question.feature.column
        heavier = left if self.nodes[left].weight > self.nodes[right].weight else right
        return {
            "column": column.name,
            "part": question.feature.part,
            "threshold": question.threshold,
            "categories": question.categories,
            "left": left,
            "right": right,
            "missing": left if question.missing_goes_left else right,
            "unseen": heavier if question.feature.kind == "categorical" else None,
            "gain": self.nodes[position].gain,
        }


def percent(share: float) -> str:
    if 0 < share < 5e-4:
        return "<0.1%"
    return f"{share:.0%}" if 0.095 <= share < 0.995 or share == 1 else f"{share:.1%}"


def view_tree(
    members: Sequence[TreeMember], target: Target, number: int, depth: int | None
) -> TreeView:
    """The tree with this number, counted from 0 through all members, down to `depth` splits."""
    ends = np.cumsum([0, *(len(member.model.trees) for member in members)]).tolist()
    if not 0 <= number < ends[-1]:
        held = f"its trees are numbered 0 to {ends[-1] - 1}" if members else "it holds no trees"
        raise InputError("tree_not_found", f"the model has no tree {number}; {held}")
    which = int(np.searchsorted(ends, number, side="right")) - 1
    member, index = members[which], number - ends[which]
    meaning, factor = _meaning(member, index, target)
    nodes = _walk(member, index, factor, depth)
    return TreeView(number, ends[-1], ", ".join(member.place) or None, meaning, target, nodes)


def _meaning(member: TreeMember, index: int, target: Target) -> tuple[Meaning, float]:
    """Also the factor that puts the stored values on that scale."""
    model, classes = member.model, target.classes
    scale: Scale = "probability" if classes else "value"
    if model.combination != "sum":
        return Meaning(model.combination, scale, classes), 1.0
    assert isinstance(model, TreeEnsemble)
    factor, base = 1 / model.divisor, model.base
    if model.link != "identity":
        scale = LINKS[model.link].scale
    if model.link == "logistic":
        positive = 1 if target.positive_index is None else target.positive_index
        classes, factor = [classes[positive]], factor if positive else -factor
    if model.trees.values.shape[1] < len(base):  # The trees take the classes in turn.
        turn = slice(index % len(base), index % len(base) + 1)
        classes, base = classes[turn], base[turn]
    return Meaning("sum", scale, classes, (base * factor).tolist()), factor


def _walk(member: TreeMember, index: int, factor: float, max_depth: int | None) -> list[Node]:
    trees = member.model.trees
    root, listed_ends = int(trees.roots[index]), np.cumsum(trees.nodes["n_listed"])
    nodes: list[Node] = []
    waiting: list[tuple[int, int, int | None, bool]] = [(root, 0, None, True)]
    while waiting:
        if len(nodes) == MAX_NODES:
            message = f"the tree has more than {MAX_NODES:,} nodes; set a lower 'depth', such as 12"
            raise InputError("tree_too_large", message)
        position, depth, parent, is_left = waiting.pop()
        stored, question = trees.nodes[position], None
        is_split = bool(stored["feature"] != LEAF)
        if is_split and depth != max_depth:
            end, left = listed_ends[position], root + int(stored["left"])
            listed = trees.categories[end - stored["n_listed"] : end].tolist()
            question = Question.of(member.features[stored["feature"]], stored, listed)
            waiting += [(left + side, depth + 1, len(nodes), side == 0) for side in (1, 0)]
        values: Floats = trees.values[position] * factor
        weight, gain = float(stored["weight"]), float(stored["gain"])
        is_cut = is_split and question is None
        nodes.append(Node(depth, weight, values.tolist(), parent, is_left, question, gain, is_cut))
    return nodes
