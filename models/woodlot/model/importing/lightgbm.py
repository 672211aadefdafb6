"""Reads the text that LightGBM's `save_model` and `model_to_string` write, from release 2.1 on."""

import re
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.limits import Limits
from woodlot.model.importing.nodes import LinkedTree, expect, to_trees
from woodlot.model.importing.options import ImportOptions, invalid_option
from woodlot.model.importing.pandas_categories import Candidates, assign_lists
from woodlot.model.importing.source import (
    SourceFeature,
    SourceModel,
    SourceObjective,
    rounds_to_keep,
    unsupported,
)
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.schema import Label
from woodlot.trees.format import Trees
from woodlot.trees.imported import LIGHTGBM_ZERO

_OBJECTIVES = {
    "regression": ("identity", "squared"),
    "regression_l1": ("identity", "absolute"),
    "mape": ("identity", "absolute"),
    "huber": ("identity", "huber"),
    "fair": ("identity", "huber"),
    "quantile": ("identity", "quantile"),
    "poisson": ("log", "poisson"),
    "gamma": ("log", "gamma"),
    "tweedie": ("log", "tweedie"),
    "cross_entropy": ("sigmoid", "squared"),
    "xentropy": ("sigmoid", "squared"),
    "binary": ("logistic", "squared"),
    "multiclass": ("softmax", "squared"),
    "multiclassova": ("one_vs_rest", "squared"),
    "custom": (None, "squared"),
}
"""Each objective's link, and the nearest of Woodlot's objectives."""

# The bits of a split's `decision_type`.
_IS_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_PARAMETER = re.compile(r"^\[(\w+): (.*)\]$", re.MULTILINE)
_CATEGORY_LISTS: TypeAdapter[list[list[Label]] | None] = TypeAdapter(list[list[Label]] | None)


def read_lightgbm(text: str, options: ImportOptions, limits: Limits) -> SourceModel:
    if options.missing is not None:
        raise invalid_option("missing", "is for XGBoost; a LightGBM file holds its own rule")
    body, has_end, footer = text.replace("\r\n", "\n").partition("\nend of trees")
    limits.check_trees(body.count("\nTree="))
    header, *blocks = map(_fields, body.split("\nTree="))
    if header.get("version") not in ("v2", "v3", "v4"):
        what = f"has the format version {header.get('version', 'v1')!r:.20}"
        raise unsupported("lightgbm", what, "save it with a release from 2.1 to 4")
    # The categories come last, so a file that ends early could lose only them.
    is_whole = "\nend of parameters" in footer or "\npandas_categorical:" in footer
    if header["version"] == "v2":
        is_whole, footer = "\nfeature importances:" in text, footer if has_end else body
    expect(is_whole, "it is cut short")
    expect(len(header["tree_sizes"].split()) == len(blocks), "some of its trees are missing")
    if any(block.get("is_linear", "0") != "0" for block in blocks):
        raise unsupported("lightgbm", "has linear leaves", "train it without `linear_tree`")

    parameters = dict(_PARAMETER.findall(footer))
    objective, slope = _objective(header.get("objective", "custom"), parameters)
    n_scores, names = int(header["num_tree_per_iteration"]), header["feature_names"].split(" ")
    limits.check_columns(len(names), "the model")
    expect(0 < n_scores <= len(blocks) and not len(blocks) % n_scores, "a round lacks its trees")
    expect(len(names) == int(header["max_feature_idx"]) + 1, "its features lack their names")
    n_rounds = rounds_to_keep(len(blocks) // n_scores, options)
    blocks = blocks[: n_rounds * n_scores]

    linked = list(map(_linked_tree, blocks))
    trees = to_trees(linked, len(names))
    features = _features(options.column_names(names), header, parameters, footer, trees, options)
    _place_infinities(trees, features)
    return SourceModel(
        "lightgbm",
        trees.with_values(trees.values * slope),
        np.zeros(n_scores),
        objective,
        features,
        divisor=n_rounds if "average_output" in header else 1,
        missing_features=_features_without_zero(blocks, linked, names),
    )


def _fields(block: str) -> dict[str, str]:
    lines = (line.partition("=") for line in block.split("\n"))
    return {key: value.rstrip(" ") for key, _, value in lines}


def _numbers(fields: dict[str, str], key: str, dtype: type, count: int) -> Array:
    numbers: Array = np.array(fields[key].split() if count else [], dtype)
    expect(len(numbers) == count, f"a tree's {key} has the wrong length")
    return numbers


def _objective(line: str, parameters: dict[str, str]) -> tuple[SourceObjective, float]:
    """Also returns the factor that turns raw scores into log odds."""
    name, *settings = line.split()
    if name not in _OBJECTIVES:
        purpose = "is for ranking" if "rank" in name else "has an objective of its own"
        raise unsupported("lightgbm", f"{purpose} ({name:.60})")
    link, nearest = _OBJECTIVES[name]
    if "sqrt" in settings and link == "identity" and name != "huber":
        link = "signed_square"
    params = {}
    if name == "quantile":
        params["level"] = float(parameters.get("alpha", 0.9))
    elif name == "tweedie" and (power := float(parameters.get("tweedie_variance_power", 1.5))) > 1:
        params["power"] = power
    elif name == "tweedie":
        nearest = "poisson"
    slope = float(dict(each.partition(":")[::2] for each in settings).get("sigmoid", 1))
    expect(slope > 0, "its sigmoid is invalid")
    choice = ObjectiveChoice.model_validate({"name": nearest, "params": params})
    return SourceObjective(name, link, choice), slope


def _linked_tree(fields: dict[str, str]) -> LinkedTree:
    """The splits come first and then the leaves, which the file numbers -1, -2 and so on."""
    n_leaves = int(fields["num_leaves"])
    n_splits, values = n_leaves - 1, _numbers(fields, "leaf_value", np.float64, n_leaves)

    def of_splits(key: str, dtype: type) -> Array:
        return _numbers(fields, key, dtype, n_splits)

    def padded(array: Array, filler: Any = 0) -> Array:
        return np.concatenate([array, np.full(n_leaves, filler, array.dtype)])

    children = np.array([of_splits(key, np.int64) for key in ("left_child", "right_child")])
    expect((children < n_splits).all(), "a split's child is outside its tree")
    left, right = np.where(children < 0, n_splits + ~children, children)
    kinds, thresholds = of_splits("decision_type", np.int64), of_splits("threshold", np.float64)
    is_categorical = (kinds & _IS_CATEGORICAL) > 0
    # A split with no rule for missing values reads them as zero.
    has_rule = (kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING)) > 0
    missing_left = np.where(has_rule, (kinds & _DEFAULT_LEFT) > 0, thresholds >= 0)
    counts = _numbers(fields, "leaf_count", np.float64, n_leaves) if n_splits else np.ones(1)
    # The threshold -inf is made finite, because an input of -inf must pass it.
    return LinkedTree(
        left=padded(left, -1),
        right=padded(right, -1),
        feature=padded(of_splits("split_feature", np.int64)),
        threshold=padded(_around_zero(thresholds).clip(np.finfo(np.float64).min)),
        missing_goes_left=padded(missing_left & ~is_categorical),
        weight=np.concatenate([of_splits("internal_count", np.float64), counts]),
        gain=padded(of_splits("split_gain", np.float64)),
        value=np.concatenate([np.zeros(n_splits), values]),
        listed=_listed_codes(fields, np.flatnonzero(is_categorical), thresholds),
    )


def _around_zero(thresholds: Floats) -> Floats:
    """Move thresholds out of the range that LightGBM reads as zero, so that it stays together."""
    edges = np.where(thresholds >= 0, LIGHTGBM_ZERO, np.nextafter(-LIGHTGBM_ZERO, -np.inf))
    return np.where(np.abs(thresholds) <= LIGHTGBM_ZERO, edges, thresholds)


def _listed_codes(
    fields: dict[str, str], splits: Integers, thresholds: Floats
) -> dict[int, Integers]:
    """A categorical split's threshold is the number of its bit set."""
    if not len(splits):
        return {}
    bounds = _numbers(fields, "cat_boundaries", np.int64, len(splits) + 1)
    words = _numbers(fields, "cat_threshold", np.uint32, int(bounds[-1])).astype("<u4")
    expect(
        bounds[0] == 0
        and (np.diff(bounds) >= 0).all()
        and np.array_equal(np.sort(thresholds[splits]), np.arange(len(splits))),
        "its sets of categories are invalid",
    )
    sets = np.split(words, bounds[1:-1])
    return {
        split: np.flatnonzero(
            np.unpackbits(sets[int(thresholds[split])].view(np.uint8), bitorder="little")
        )
        for split in splits.tolist()
    }


def _features_without_zero(
    blocks: list[dict[str, str]], linked: list[LinkedTree], names: list[str]
) -> Integers:
    """The features in which zero is a missing value, as with `zero_as_missing`."""
    masked, separated = set(), set()
    for fields, tree in zip(blocks, linked, strict=True):
        kinds = _numbers(fields, "decision_type", np.int64, n := len(tree.left) // 2)
        features, rules = tree.feature[:n], kinds & ~_DEFAULT_LEFT
        differs = tree.missing_goes_left[:n] != (tree.threshold[:n] >= 0)
        masked.update(features[(rules == _ZERO_IS_MISSING) & differs].tolist())
        separated.update(features[(rules == _NAN_IS_MISSING) & differs].tolist())
    if mixed := masked & separated:
        what = f"reads zero as missing in only some splits of {names[min(mixed)]!r:.60}"
        raise unsupported("lightgbm", what, "train all its rounds with one `zero_as_missing`")
    return np.array(sorted(masked), np.int64)


def _features(
    names: list[str],
    header: dict[str, str],
    parameters: dict[str, str],
    footer: str,
    trees: Trees,
    options: ImportOptions,
) -> list[SourceFeature]:
    splits = trees.nodes[~trees.is_leaf]
    compared = splits[~splits["is_categorical"]]
    with_sets = set(splits["feature"][splits["is_categorical"]].tolist())
    with_thresholds = set(compared["feature"].tolist())
    with_fractions = set(compared["feature"][compared["threshold"] > LIGHTGBM_ZERO].tolist())
    declared = set(parameters.get("categorical_feature", "").split(","))
    infos = header["feature_infos"].split(" ")
    expect(len(infos) == len(names), "its features lack their ranges")

    features, largest_codes = list(map(SourceFeature, names)), np.full(len(names), -1.0)
    for index, (feature, info) in enumerate(zip(features, infos, strict=True)):
        # An info is a range such as [0:2.5], codes such as -1:3:0, or none for a constant.
        if info.startswith("["):
            low, high = map(float, info.strip("[]").split(":"))
            are_codes = low >= 0 and low.is_integer() and high.is_integer()
            largest_codes[index] = high if are_codes else np.inf
            feature.has_infinity = bool(np.isinf([low, high]).any())
        elif info != "none":
            codes = np.array(info.split(":"), np.int64)
            feature.codes, largest_codes[index] = codes[codes >= 0], codes.max()
        is_declared = str(index) in declared if info == "none" else not info.startswith("[")
        feature.is_categorical = index in with_sets or (
            is_declared and index not in with_thresholds
        )
        feature.may_be_boolean = largest_codes[index] <= 1 and index not in with_fractions

    _, has_lists, rest = footer.rpartition("\npandas_categorical:")
    lists = _CATEGORY_LISTS.validate_json(rest) if has_lists else None
    is_categorical = np.array([feature.is_categorical for feature in features])
    is_used = np.isin(np.arange(len(names)), splits["feature"])
    candidates = Candidates(names, is_categorical, largest_codes, is_used)
    given = options.categories_by_feature(names)
    for index, categories in assign_lists(lists or [], candidates, given).items():
        features[index].categories = categories
        if 0 <= largest_codes[index] < np.inf:
            features[index].codes = np.array([min(largest_codes[index], 2**31)], np.int64)
    return features


def _place_infinities(trees: Trees, features: list[SourceFeature]) -> None:
    """An infinite input becomes the largest float32, so no threshold may lie beyond that."""
    has_infinity = np.array([feature.has_infinity for feature in features])
    thresholds = trees.nodes["threshold"]
    chosen = ~trees.is_leaf & has_infinity[trees.nodes["feature"]] & np.isfinite(thresholds)
    thresholds[chosen] = thresholds[chosen].clip(-_FLOAT32_MAX, np.nextafter(_FLOAT32_MAX, 0))
