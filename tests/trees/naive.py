"""Slow, plain versions of what the kernels do."""

import itertools

import numpy as np


def naive_leaves(tree, values):
    """The leaf that each row reaches in a single tree, by the format's own description."""
    nodes = tree.nodes
    listed = np.split(tree.categories, np.cumsum(nodes["n_listed"]))

    def leaf(row):
        position = 0
        while nodes[position]["feature"] >= 0:
            node = nodes[position]
            value, left = row[node["feature"]], node["left"]
            if np.isnan(value):
                goes_left = node["missing_goes_left"]
            elif not node["is_categorical"]:
                goes_left = value <= node["threshold"]
            elif value < 0:
                goes_left = nodes[left]["weight"] > nodes[left + 1]["weight"]
            else:
                goes_left = value in listed[position]
            position = left if goes_left else left + 1
        return position

    return np.array([leaf(row) for row in values])


def all_splits(column, is_categorical):
    """Every possible split of a column's rows, as masks of the left side."""
    missing = np.isnan(column)
    distinct = np.unique(column[~missing])
    if is_categorical:
        sizes = range(len(distinct) + 1)
        subsets = itertools.chain(*(itertools.combinations(distinct, size) for size in sizes))
        lefts = [np.isin(column, subset) for subset in subsets]
    else:
        lefts = [column <= value for value in distinct]
    both_ways = lefts + [left | missing for left in lefts]
    return [left for left in both_ways if 0 < left.sum() < len(column)]


def best_gain(values, category_counts, score):
    """The largest score(left) + score(right) - score(all) over all splits."""
    everything = np.ones(len(values), bool)
    return max(
        score(left) + score(~left) - score(everything)
        for column, count in zip(values.T, category_counts, strict=True)
        for left in all_splits(column, count > 0)
    )
