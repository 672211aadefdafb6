"""Reads the document that XGBoost's `save_model` writes as JSON or UBJSON, from release 1.0 on."""

from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import from_json

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.limits import Limits
from woodlot.base.warnings import WarningItem, warn
from woodlot.model.importing.nodes import LinkedTree, expect, to_trees
from woodlot.model.importing.options import (
    ImportOptions,
    category_names,
    check_order,
    invalid_option,
)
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

Document = dict[str, Any]

_OBJECTIVES = {
    "reg:squarederror": ("identity", "squared"),
    "reg:linear": ("identity", "squared"),
    "reg:squaredlogerror": ("identity", "squared"),
    "reg:absoluteerror": ("identity", "absolute"),
    "reg:pseudohubererror": ("identity", "huber"),
    "reg:quantileerror": ("identity", "quantile"),
    "count:poisson": ("log", "poisson"),
    "reg:gamma": ("log", "gamma"),
    "reg:tweedie": ("log", "tweedie"),
    "reg:logistic": ("sigmoid", "squared"),
    "binary:logistic": ("logistic", "squared"),
    "binary:logitraw": ("logistic", "squared"),
    "multi:softprob": ("softmax", "squared"),
    "multi:softmax": ("softmax", "squared"),
}
"""Each objective's link, and the nearest of Woodlot's objectives."""
_PURPOSES = {"rank": "is for ranking", "survival": "is for survival analysis"}
_MAX_ASSUMED_CODES = 1000
_LABELS = TypeAdapter(list[Label])
_NAMES = TypeAdapter(list[str])


def read_xgboost(document: Document, options: ImportOptions, limits: Limits) -> SourceModel:
    learner = document["learner"]
    booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] not in ("gbtree", "dart"):
        raise unsupported("xgboost", f"has the booster {booster['name']!r:.60} in place of trees")
    if int(sizes.get("num_target", 1)) > 1:
        what = "has several targets, labels or quantiles"
        raise unsupported("xgboost", what, "train one model for each")
    model = booster.get("gbtree", booster)["model"]
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in model["trees"]):
        raise unsupported("xgboost", "has vector leaves", "train it without `multi_strategy`")
    n_scores, n_features = max(1, int(sizes["num_class"])), int(sizes["num_feature"])
    limits.check_trees(len(model["trees"]))
    limits.check_columns(n_features, "the model")
    # Nothing else in the file grows with the number of features, so it needs a bound of its own.
    expect(0 < n_features <= 1_000_000, "its number of features is invalid")
    expect(n_scores <= len(model["trees"]), "it holds no trees, or too few")

    attributes = learner.get("attributes", {})
    wrapper = from_json(attributes.get("scikit_learn", "{}"))
    order, warnings = _tree_order(model, n_scores, attributes, wrapper, options)
    weights = _array(booster.get("weight_drop", np.ones(len(model["trees"]))), np.float32)
    expect(len(weights) == len(model["trees"]), "its trees lack their weights")
    trees = to_trees([_linked_tree(model["trees"][at], weights[at]) for at in order], n_features)

    objective = _objective(learner["objective"], n_scores, wrapper)
    version = tuple(_array(document.get("version", [1, 0, 0]), np.int64).tolist())
    missing = wrapper.get("missing") if options.missing is None else options.missing
    has_missing = missing is not None and bool(np.isfinite(np.float32(missing)))
    return SourceModel(
        "xgboost",
        trees,
        np.broadcast_to(_base_margin(sizes["base_score"], objective, version), n_scores).copy(),
        objective,
        _features(learner, model, n_features, trees, options),
        classes=_saved_classes(wrapper),
        missing=float(missing) if has_missing else 0.0,
        missing_features=np.arange(n_features if has_missing else 0),
        warnings=warnings,
    )


def _numbers(values: Any) -> Array:
    # NumPy would widen every element to the longest string among them.
    is_flat = isinstance(values, np.ndarray) or set(map(type, values)) <= {bool, int, float}
    expect(is_flat, "a list of numbers is invalid")
    return np.asarray(values)


def _array(values: Any, dtype: type) -> Array:
    array = _numbers(values)
    kinds = "biuf" if dtype is np.float32 or not array.size else "biu"
    expect(array.ndim == 1 and array.dtype.kind in kinds, "a list of numbers is invalid")
    return array.astype(dtype)


def _parameter(text: str) -> Array:
    """A parameter is a string, which holds a number or a list of them."""
    return np.array(text.strip("[]() ").split(","), np.float32)


def _objective(stored: Document, n_scores: int, wrapper: Document) -> SourceObjective:
    name = stored["name"]
    if name not in _OBJECTIVES:
        purpose = _PURPOSES.get(name.partition(":")[0], "has an objective of its own")
        raise unsupported("xgboost", f"{purpose} ({name:.60})")
    link: str | None
    link, nearest = _OBJECTIVES[name]
    if link == "sigmoid" and "classifier" in (wrapper.get("_estimator_type"), wrapper.get("type")):
        link = "logistic"
    elif name == "reg:squarederror" and n_scores > 1:  # A custom objective leaves the default.
        link = None
    params = {}
    if nearest == "quantile":
        (level,) = _parameter(stored["quantile_loss_param"]["quantile_alpha"])
        params["level"] = float(str(level))
    elif nearest == "tweedie":
        (power,) = _parameter(stored["tweedie_regression_param"]["tweedie_variance_power"])
        nearest, params = (nearest, {"power": float(str(power))}) if power > 1 else ("poisson", {})
    choice = ObjectiveChoice.model_validate({"name": nearest, "params": params})
    return SourceObjective(name, link, choice)


def _base_margin(text: str, objective: SourceObjective, version: tuple[int, ...]) -> Floats:
    """`base_score` is a mean or a probability, except for softmax and `binary:logitraw`."""
    base = _parameter(text)
    is_raw = objective.name == "binary:logitraw" and version >= (1, 3, 1)
    if objective.link == "log":
        return np.log(base, dtype=np.float64).astype(np.float32).astype(np.float64)
    if objective.link in ("logistic", "sigmoid") and not is_raw:
        return -np.log(1 / base - 1, dtype=np.float64).astype(np.float32).astype(np.float64)
    return base.astype(np.float64)


def _tree_order(
    model: Document, n_scores: int, attributes: Document, wrapper: Document, options: ImportOptions
) -> tuple[Integers, list[WarningItem]]:
    """The trees to keep, in an order in which the classes take turns."""
    classes = _array(model["tree_info"], np.int64)
    expect(len(classes) == len(model["trees"]), "its trees lack their classes")
    by_class = np.argsort(classes, kind="stable").reshape(n_scores, -1)
    expect((np.arange(n_scores) == classes[by_class].T).all(), "a round lacks its trees")

    stored = model["gbtree_model_param"]
    expect(int(stored["num_trees"]) == len(classes), "some of its trees are missing")
    n_best = int(attributes.get("best_iteration", -1)) + 1
    per_round = int(stored.get("num_parallel_tree") or wrapper.get("num_parallel_tree") or 0)
    if not per_round and n_scores > 1:  # Releases before 1.6 do not store it.
        per_round = int(np.argmax(classes > 0))
    elif not per_round:
        per_round = int(attributes.get("best_ntree_limit", 0)) // max(1, n_best) or 1
    expect(per_round > 0 and n_best >= 0, "its rounds are invalid")
    n_rounds = -(-by_class.shape[1] // per_round)

    # The scikit-learn estimators predict with the best round, and a Booster with all rounds.
    n_kept, warnings = rounds_to_keep(n_rounds, options), []
    if options.iterations is None and 0 < n_best < n_rounds:
        if wrapper:
            n_kept = n_best
        else:
            message = (
                f"early stopping chose {n_best:,} of the {n_rounds:,} rounds, but all are used, as "
                f"in Booster.predict; set `iterations` to {n_best} to predict as XGBoost's "
                "scikit-learn estimators do"
            )
            warnings.append(warn("all_iterations", message))
    return by_class[:, : n_kept * per_round].T.ravel(), warnings


def _linked_tree(tree: Document, weight: np.float32) -> LinkedTree:
    """A leaf's value is in `split_conditions`. `weight` is below 1 only for dart."""
    left, right = (_array(tree[key], np.int64) for key in ("left_children", "right_children"))
    conditions = _array(tree["split_conditions"], np.float32)
    nodes, starts, sizes, codes = (
        _array(tree.get(f"categories{part}", []), np.int64)
        for part in ("_nodes", "_segments", "_sizes", "")
    )
    is_categorical = _array(tree.get("split_type", np.zeros(len(left), bool)), np.int64) != 0
    expect(
        np.array_equal(nodes, np.flatnonzero(is_categorical))
        and ((sizes >= 0) & (sizes <= len(codes))).all()
        and np.array_equal(starts, np.cumsum(sizes) - sizes)
        and sizes.sum() == len(codes),
        "its sets of categories are invalid",
    )
    # XGBoost sends the listed categories right, so such a split's children change places.
    is_swapped = is_categorical & (left != -1)
    expect((right[is_swapped] != -1).all(), "a split lacks a child")
    return LinkedTree(
        left=np.where(is_swapped, right, left),
        right=np.where(is_swapped, left, right),
        feature=_array(tree["split_indices"], np.int64),
        threshold=_largest_below(conditions),
        missing_goes_left=(_array(tree["default_left"], np.int64) != 0) ^ is_swapped,
        weight=_array(tree["sum_hessian"], np.float32).astype(np.float64),
        gain=_array(tree["loss_changes"], np.float32).astype(np.float64),
        value=(conditions * weight).astype(np.float64),
        listed=dict(zip(nodes.tolist(), np.split(codes, starts[1:]), strict=False)),
    )


def _largest_below(conditions: Array) -> Floats:
    """XGBoost tests float32(x) < condition. This is the largest float64 that passes."""
    previous = np.nextafter(conditions, np.float32(-np.inf))
    middle = (previous.astype(np.float64) + conditions) / 2
    largest = np.where(
        middle.astype(np.float32) < conditions, middle, np.nextafter(middle, -np.inf)
    )
    return np.where(np.isinf(conditions), conditions, largest)


def _features(
    learner: Document, model: Document, n_features: int, trees: Trees, options: ImportOptions
) -> list[SourceFeature]:
    in_file = _NAMES.validate_python(learner.get("feature_names", []))
    types = learner.get("feature_types") or ["float"] * n_features
    encodings = model.get("cats", {}).get("enc") or [{"values": []}] * n_features
    names = options.column_names(in_file or [f"f{index}" for index in range(n_features)])
    expect(len(names) == len(types) == len(encodings) == n_features, "its features lack names")
    given = options.categories_by_feature(names)

    splits = trees.nodes[~trees.is_leaf]
    compared = set(splits["feature"][~splits["is_categorical"]].tolist())
    largest_codes = np.full(n_features, -1)
    np.maximum.at(largest_codes, np.repeat(splits["feature"], splits["n_listed"]), trees.categories)
    features = []
    for index, name in enumerate(names):
        saved, largest = _saved_categories(encodings[index]), largest_codes[index]
        if saved and index in given:
            check_order("categories", given[index], saved)
            if len(given[index]) != len(saved):
                problem = f"needs {len(saved):,} values for {name!r:.60}, as the file has"
                raise invalid_option("categories", problem)
        feature = SourceFeature(name, may_be_boolean=types[index] == "i")
        feature.is_categorical = bool(
            largest >= 0 or (types[index] == "c" and index not in compared)
        )
        feature.categories = given.get(index, saved)
        # Codes are usually consecutive, so those that no split lists were probably seen too.
        feature.codes = np.arange(largest + 1 if largest < _MAX_ASSUMED_CODES else 0)
        features.append(feature)
    return features


def _saved_categories(encoding: Document) -> list[str] | None:
    """The names that releases from 3.1 on save: numbers, or bytes with offsets."""
    values = _numbers(encoding["values"])
    if not len(values):
        return None
    if "offsets" not in encoding:
        expect(values.ndim == 1 and values.dtype.kind in "iuf", "its categories are invalid")
        return category_names(values.tolist())
    text, offsets = _array(values, np.uint8).tobytes(), _array(encoding["offsets"], np.int64)
    # XGBoost counts pandas' names in characters but stores bytes, which garbles all but ASCII.
    if not text.isascii():
        return None
    expect(
        offsets[0] == 0 and offsets[-1] == len(text) and (np.diff(offsets) >= 0).all(),
        "its categories are invalid",
    )
    return [text[start:stop].decode() for start, stop in pairwise(offsets.tolist())]


def _saved_classes(wrapper: Document) -> list[Label] | None:
    """The labels that the scikit-learn estimators saved before release 2.0."""
    labels = (wrapper.get("_le") or wrapper).get("classes_")
    return None if labels is None else _LABELS.validate_python(labels)
