"""Each predictor's `predict` as operators, in the same order, so that it rounds alike."""

import functools

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.onnx_graph import Tensor, not_exportable
from woodlot.learners.adaboost import WeightedMedian
from woodlot.learners.bagging import Subspace
from woodlot.learners.linear import LinearModel, term_starts
from woodlot.learners.stacking import Stack
from woodlot.learners.voting import Vote
from woodlot.predictor import Predictor
from woodlot.transforms.calibration import Calibrated, IsotonicCalibrator, SigmoidCalibrator
from woodlot.transforms.pca import Rotated, rotated_counts
from woodlot.transforms.scaling import FURTHEST
from woodlot.trees.ensemble import Link, TreeEnsemble
from woodlot.trees.format import LEAF, NODE, Trees
from woodlot.trees.onnx import leaf_values


def outputs_of(predictor: Predictor, features: Tensor, counts: Integers, n_outputs: int) -> Tensor:
    """Rows by outputs, for features with these numbers of categories."""
    match predictor:
        case TreeEnsemble():
            return _tree_ensemble(predictor, features, counts)
        case WeightedMedian():
            return _weighted_median(predictor, features, counts)
        case LinearModel():
            return _linear(predictor, features)
        case Vote():
            return _vote(predictor, features, counts, n_outputs)
        case Stack():
            return _stack(predictor, features, counts, n_outputs)
        case Subspace(columns, inner):
            return outputs_of(inner, features.columns(columns), counts[columns], n_outputs)
        case Rotated(flagged=flagged, axes=axes, inner=inner):
            rotated = _rotate(predictor, features, counts)
            return outputs_of(inner, rotated, rotated_counts(counts, flagged, axes), n_outputs)
        case Calibrated(learnt, curve):
            raw = outputs_of(learnt, features, counts, n_outputs)
            return outputs_of(curve, raw, np.zeros(n_outputs, np.int64), n_outputs)
        case SigmoidCalibrator(floor, slope, offsets):
            return _link("softmax", (features + float(floor)).apply("Log") * slope + offsets)
        case IsotonicCalibrator(knots):
            curves = [_interpolate(features.columns([at]), *each) for at, each in enumerate(knots)]
            shares = Tensor.beside(*curves)
            return shares / shares.sum_in_order().per_row(1)
    raise not_exportable(f"there are no operators for its {type(predictor).__name__}")


def _link(link: Link, scores: Tensor) -> Tensor:
    if link == "logistic":
        return ((scores * np.array([1.0, -1.0])).apply("Exp") + 1.0).apply("Reciprocal")
    return scores.apply("Softmax", axis=1) if link == "softmax" else scores


def _tree_ensemble(model: TreeEnsemble, features: Tensor, counts: Integers) -> Tensor:
    """The base score is a first round of trees. Zeros fill up the last, if it is short."""
    base = model.base.reshape(-1, model.trees.values.shape[1])
    filling = np.zeros((-len(model.trees) % len(base), base.shape[1]))
    values = leaf_values(features, counts, [_lone_leaves(base), model.trees, _lone_leaves(filling)])
    sums = values.per_row(-1, len(model.base)).sum_in_order()
    return _link(model.link, sums / float(model.divisor))


def _lone_leaves(values: Floats) -> Trees:
    nodes = np.zeros(len(values), NODE)
    nodes["feature"] = LEAF
    return Trees(np.ones(len(values), np.int64), nodes, values, np.zeros(0, np.int32))


def _weighted_median(model: WeightedMedian, features: Tensor, counts: Integers) -> Tensor:
    n_trees = len(model.trees)
    answers = leaf_values(features, counts, [model.trees]).per_row(n_trees)
    ascending, order = features.graph.apply_for(2, "TopK", answers, [n_trees], axis=1, largest=0)
    say_so_far = order.look_up(model.says).apply("CumSum", 1)
    middle = (say_so_far >= say_so_far.columns([-1]) / 2.0).astype(np.int32).argmax()
    return ascending.apply("GatherElements", middle.per_row(1), axis=1)


def _linear(model: LinearModel, features: Tensor) -> Tensor:
    is_gap, is_categorical = features.is_gap(), model.category_counts > 0
    is_known = (features >= 0.0).apply("And", is_categorical)
    after_gap_term = is_gap.choose(0.0, is_known.choose(features, 0.0) + 1.0)
    touched = after_gap_term.astype(np.int64) + term_starts(model.category_counts)[:-1]
    scaled = _standardised(features, model.centres, model.scales)
    amounts = features.graph.apply("Where", is_categorical, is_known.astype(np.float64), scaled)
    terms = is_gap.choose(1.0, amounts).per_row(-1, 1) * touched.look_up(model.coefficients)
    features.graph.note_cells_per_row(len(is_categorical) * len(model.intercepts))
    return _link(model.link, terms.sum_in_order() + model.intercepts)


def _rotate(model: Rotated, features: Tensor, counts: Integers) -> Tensor:
    scaled = _standardised(features.columns(model.numeric), model.centres, model.scales)
    components = (scaled.per_row(-1, 1) * model.axes).sum_in_order()
    features.graph.note_cells_per_row(model.axes.size)
    flags = features.is_gap().astype(np.float64).columns(model.flagged)
    return components.beside(flags, features.columns(np.flatnonzero(counts)))


def _standardised(values: Tensor, centres: Floats, scales: Floats) -> Tensor:
    """A gap becomes 0."""
    scaled = values.is_gap().choose(0.0, (values - centres) / scales)
    return scaled.apply("Clip", -FURTHEST, FURTHEST)


def _vote(model: Vote, features: Tensor, counts: Integers, n_outputs: int) -> Tensor:
    votes = [outputs_of(member, features, counts, n_outputs) for member in model.members]
    if model.is_hard:
        votes = [vote.argmax().look_up(np.eye(n_outputs)) for vote in votes]
    weighted = [vote * weight for vote, weight in zip(votes, model.weights, strict=True)]
    total: Tensor = functools.reduce(Tensor.__add__, weighted)
    return total / float(model.weights.cumsum()[-1])


def _stack(model: Stack, features: Tensor, counts: Integers, n_outputs: int) -> Tensor:
    kept = np.arange(n_outputs - model.scores_per_member, n_outputs)
    seen = [outputs_of(each, features, counts, n_outputs).columns(kept) for each in model.members]
    seen_counts = np.zeros(len(seen) * len(kept), np.int64)
    if model.passthrough:
        seen, seen_counts = [*seen, features], np.append(seen_counts, counts)
    return outputs_of(model.blender, Tensor.beside(*seen), seen_counts, n_outputs)


def _interpolate(column: Tensor, places: Floats, levels: Floats) -> Tensor:
    """`np.interp`, with a flat line before the first place and another after the last."""
    with np.errstate(divide="ignore", invalid="ignore"):  # No value lies between equal places.
        slopes = np.pad(np.diff(levels) / np.diff(places), 1)
    starts, heights = (np.pad(each, (1, 0), "edge") for each in (places, levels))
    line = (column >= places).astype(np.int64).apply("ReduceSum", [1])
    column.graph.note_cells_per_row(len(places))
    return line.look_up(slopes) * (column - line.look_up(starts)) + line.look_up(heights)
