"""One tree shown as JSON, as rules and as an SVG drawing."""

import calendar
from datetime import date, datetime, time
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.explain.models import NEW_ROWS, ROWS, encoded, fitted
from tests.learners.factories import make
from woodlot import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtremeBoostingRegressor,
    InputError,
)
from woodlot.explain.drawing import draw


def goes_left(split, cell):
    """Apply a JSON split to a raw cell, as a user would."""
    threshold, part = split["threshold"], split["part"]
    if threshold is None:
        return cell in split["categories"]
    if split["column"] == "income":
        return cell <= threshold
    if split["column"] == "opens":
        return time.fromisoformat(cell) <= time.fromisoformat(threshold)
    timestamp = datetime.fromisoformat(cell)
    if part == "month":
        return timestamp.month <= list(calendar.month_name).index(threshold)
    if part == "weekday":
        return timestamp.weekday() <= list(calendar.day_name).index(threshold)
    if part == "hour":
        return timestamp.time() <= time.fromisoformat(threshold)
    return timestamp.day <= threshold if part else timestamp <= datetime.fromisoformat(threshold)


def leaf_values(tree, row):
    node = tree["nodes"][0]
    while split := node["split"]:
        cell = row[split["column"]]
        branch = "missing" if cell is None else "unseen" if cell == "unheard of" else None
        node = tree["nodes"][split[branch or ("left" if goes_left(split, cell) else "right")]]
    return node["values"]


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("RandomForestRegressor", "regression"),
        ("ExtraTreesClassifier", "multiclass"),
        ("ExtremeBoostingClassifier", "binary"),
        ("GradientBoostingClassifier", "multiclass"),
        ("AdaBoostClassifier", "multiclass"),
    ],
)
def test_following_the_json_by_hand_gives_the_models_score(name, task):
    model, rows = fitted(make(name, 4), task), NEW_ROWS + ROWS[10:80]
    trees = [model.tree(number).as_json() for number in range(model.n_trees)]
    for row, explanation in zip(
        rows, model.explain(encoded(model, rows).values).explanations(), strict=True
    ):
        values, label = [], explanation.label
        for tree in trees:
            if label in (classes := tree["classes"] or [None]):
                values.append(leaf_values(tree, row)[classes.index(label)])
                base = tree["base"] and tree["base"][classes.index(label)]
        score = np.mean(values) if trees[0]["combination"] == "mean" else base + sum(values)
        assert (score, trees[0]["scale"]) == (pytest.approx(explanation.output), explanation.scale)


def stump(cells, name="x"):
    """A tree that separates the first half of the cells from the second."""
    labels = np.repeat(["gone", "stayed"], len(cells) // 2).tolist()
    rows = [{name: cell, "churn": label} for cell, label in zip(cells, labels, strict=True)] * 3
    return fitted(DecisionTreeClassifier(), "binary", rows=rows, columns=[name]).tree(0)


@pytest.mark.parametrize(
    ("cells", "conditions"),
    [
        ([1800000010, 1800000021], {"≤ 1800000015.5", "> 1800000015.5"}),
        ([1, 2, 4, None], {"≤ 3", "> 3, or empty"}),
        ([None, None, 1, 2], {"is empty", "is not empty"}),
        ([None, None, "a", "b"], {"is empty", "is not empty"}),
        ([False, True], {"is false", "is true"}),
        (["a", "b", "c", None], {'is one of "a", "b"', 'is "c", or empty'}),
        (list("aaaabcde"), {'is "a"', 'is not "a"'}),
        (list("bcdeaaaa"), {'is "a"', 'is not "a"'}),
        ([*"abc", None, None, None], {"is empty", "is not empty"}),
        ([None, None, None, *"abc"], {"is empty", "is not empty"}),
        ([str(date(1969, 3, 1)), str(date(1969, 3, 2))], {"≤ 1969-03-01", "> 1969-03-01"}),
        (["08:00", "09:00"], {"≤ 08:30:00", "> 08:30:00"}),
    ],
)
def test_rules_show_values_in_the_columns_own_type(cells, conditions):
    heading, *rules = stump(cells).as_rules().splitlines()
    assert heading == "Tree 0 of 1. A leaf gives each class's share of churn."
    assert {rule.removeprefix("if x ").rpartition(": ")[0] for rule in rules} == conditions
    assert all(rule.endswith("100% (50% of rows)") for rule in rules)


@pytest.mark.parametrize("side", [True, False])
def test_rules_name_the_shorter_side_whichever_the_split_lists(side):
    towns = [f"town {number:03}" for number in range(120)]
    tree = stump(towns)
    condition = tree.nodes[0].condition._replace(categories=towns[:2] if side else towns[2:])
    assert condition.describe(left=side) == 'is one of "town 000", "town 001"'
    assert condition.describe(left=not side) == 'is none of "town 000", "town 001"'


def test_rules_abbreviate_a_long_category_list_and_json_holds_it_all():
    tree = stump([f"town {number:03}" for number in range(240)])
    for rule in tree.as_rules().splitlines()[1:]:
        assert rule.count("town") == 10
        assert '" and 110 more: ' in rule
    assert len(tree.as_json()["nodes"][0]["split"]["categories"]) == 120


def test_names_and_categories_are_escaped():
    tree = stump(["</text><b>&amp;", "two\nlines\x01"], name='<i a="1">größe')
    assert len(tree.as_rules().splitlines()) == 3
    drawing = ElementTree.fromstring(draw(tree))
    tags = {element.tag.partition("}")[2] for element in drawing.iter()}
    assert tags == {"svg", "title", "style", "text", "g", "rect", "path"}
    assert {'<i a="1">größe', "</text><b>&amp;"} <= set(drawing.itertext())


def test_a_drawing_counts_the_categories_that_it_has_no_room_for():
    tree = stump([f"region {letter}" for letter in "abcdefghijkl"])
    texts = list(ElementTree.fromstring(draw(tree)).itertext())
    assert "region a, region b +4" in texts
    assert any('"region e", "region f"' in tooltip for tooltip in texts)


def test_trees_are_found_inside_stacks_and_rotations():
    blender = DecisionTreeClassifier(max_depth=2)
    model = fitted(make("StackingClassifier", final_estimator=blender), "binary", rotates=True)
    member, blender = (model.tree(number) for number in range(model.n_trees))
    assert (member.member, blender.member) == ("member 1", "blender")
    assert "if component " in member.as_rules()
    assert "'s score for stayed ≤" in blender.as_rules()


def test_a_deep_tree_is_truncated_and_its_cards_do_not_overlap():
    model = fitted(DecisionTreeRegressor(), "regression")
    tree = model.tree(0, depth=3)
    assert [node.depth for node in tree.nodes if node.is_truncated] == [3] * 8
    cards = ElementTree.fromstring(draw(tree)).findall("{*}g")
    places = np.array([card.get("transform")[10:-1].split() for card in cards], float)
    size = [float(cards[0].find("{*}rect").get(side)) for side in ("width", "height")]
    assert (np.abs(places[:, None] - places) < size).all(axis=2).sum() == len(tree.nodes)
    with pytest.raises(InputError, match="at most 8 levels"):
        draw(model.tree(0))


def test_a_tree_without_a_split_is_shown():
    tree = fitted(DecisionTreeRegressor(min_samples_leaf=200), "regression").tree(0)
    assert tree.as_rules().splitlines()[1].startswith("always: ")
    assert len(ElementTree.fromstring(draw(tree)).findall("{*}g")) == 1


def test_a_root_whose_leaves_cancel_shows_zero():
    tree = fitted(ExtremeBoostingRegressor(n_estimators=1, subsample=1.0), "regression").tree(0)
    root = tree.nodes[0]
    assert tree.format_value(root._replace(values=[2e-17]), digits=4) == "0"
    assert tree.format_value(root._replace(values=[2e-4]), digits=4) == "+0.0002"
