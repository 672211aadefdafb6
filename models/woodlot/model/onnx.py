"""Exports a trained model as an ONNX file that gives the same predictions.

The graph has one input per column. Each encoder and each predictor adds its own operators through
`to_onnx`. This module adds the decision rule, the labels, the exposure and the metadata, and runs
the predictor on blocks of rows to bound memory.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from woodlot.base.arrays import Array
from woodlot.base.onnx_graph import Graph, Tensor, not_exportable
from woodlot.explain.usage import used_features
from woodlot.model.trained import TrainedModel
from woodlot.schema import Label, Schema
from woodlot.schema.cells import quote_some
from woodlot.schema.encoders import CategoryEncoder, Encoder
from woodlot.transforms.calibration import split_calibration

_PREDICTION, _PROBABILITIES, _RATE = "prediction", "probabilities", "rate"
_BLOCK_CELLS = 2**20


def to_onnx(model: TrainedModel) -> bytes:
    """The bytes of an ONNX file. Raises `not_exportable` if the model has no ONNX form."""
    _check_text_is_unused(model)
    from woodlot.model.onnx_protobuf import serialise  # Importing onnx would slow every start.

    names, classes = _input_names(model.schema), model.target.classes
    labels = _label_array(classes)
    graph = Graph(_unused_prefix(names))
    features = [
        feature
        for encoder, name in zip(model.schema.encoders, names, strict=False)
        for feature in _features_of(encoder, graph, name)
    ]
    outputs, predicted = _run_in_blocks(Tensor.hstack(*features), _block_graph(model, graph.prefix))
    if classes:
        graph.output(_PREDICTION, predicted.columns(0).look_up(labels), labels.dtype, ["rows"])
        graph.output(_PROBABILITIES, outputs, np.float64, ["rows", len(classes)])
    elif (reader := model.schema.exposure_reader) is not None:
        totals = outputs * reader.to_onnx(graph, names[-1])
        graph.output(_PREDICTION, totals.columns(0), np.float64, ["rows"])
        graph.output(_RATE, outputs.columns(0), np.float64, ["rows"])
    else:
        graph.output(_PREDICTION, outputs.columns(0), np.float64, ["rows"])
    metadata = {key: json.dumps(value) for key, value in _metadata(model, names).items()}
    return serialise(graph, metadata)


def _check_text_is_unused(model: TrainedModel) -> None:
    """Refuse a model that needs hashed n-grams, which ONNX has no operators for."""
    features, n_outputs = model.schema.features, max(1, len(model.target.classes))
    is_text = [each.column.type == "text" and each.kind != "categorical" for each in features]
    if not any(is_text):
        return
    needed = np.flatnonzero(is_text & used_features(model.predictor, len(features), n_outputs))
    if names := list(dict.fromkeys(features[index].column.name for index in needed)):
        raise not_exportable(
            f"it reads the words of {quote_some(names)}, and ONNX has no operators for that; set "
            "`types` to category (in Python, use a categorical dtype) or leave such a column out "
            "with `ignore`, and train again"
        )


def _features_of(encoder: Encoder, graph: Graph, input_name: str) -> list[Tensor]:
    """A column's features. Zeros stand in for text features, which the predictor does not use."""
    column = encoder.column
    if column.type != "text":
        return encoder.to_onnx(graph, input_name)
    (codes,) = CategoryEncoder(column).to_onnx(graph, input_name)
    category = [codes] if column.categories else []
    zeros = np.zeros(len(encoder.features()) - len(category))
    return [*category, codes.isnan().astype(np.float64) * zeros]


def _input_names(schema: Schema) -> list[str]:
    """The column names as input names. An output's name or an empty name gets underscores.

    ONNX inputs and outputs share one namespace, and an empty name means "no input".
    """
    columns = [column.name for column in schema.inputs]
    taken, renamed = set(columns), {}
    for reserved in ("", _PREDICTION, _RATE if schema.exposure else _PROBABILITIES):
        name = f"{reserved}_"
        while name in taken:
            name += "_"
        renamed[reserved] = name
    return [renamed.get(column, column) for column in columns]


def _unused_prefix(names: list[str]) -> str:
    """A prefix for generated names that no input name starts with."""
    prefix = "woodlot/"
    while any(name.startswith(prefix) for name in names):
        prefix += "/"
    return prefix


def _label_array(classes: Sequence[Label]) -> Array:
    """The labels as an array of a type that ONNX has, and that holds each of them exactly."""
    label_types = {type(label) for label in classes}
    for allowed, dtype in (({str}, "O"), ({bool}, "?"), ({int}, "i8"), ({int, float}, "f8")):
        with suppress(OverflowError):
            if label_types <= allowed and (labels := np.array(classes, dtype)).tolist() == list(
                classes
            ):
                return labels
    raise not_exportable(
        f"no one type of tensor holds its labels, {quote_some(classes)}; make them text"
    )


def _block_graph(model: TrainedModel, outer_prefix: str) -> Graph:
    """The loop body: `TrainedModel.predict_encoded` for one block of rows."""
    graph = Graph(f"{outer_prefix}block/")
    counts, n_outputs = model.schema.category_counts, max(1, len(model.target.classes))
    features = graph.input(f"{graph.prefix}features", np.float64, ["block", len(counts)])
    graph.note_cells_per_row(len(counts))
    threshold, positive = model.threshold, model.target.positive_index
    uncalibrated, calibrator = split_calibration(model.predictor)
    raw = outputs = uncalibrated.to_onnx(features, counts, n_outputs)
    if calibrator is not None:
        outputs = calibrator.to_onnx(raw, np.zeros(n_outputs, np.int64), n_outputs)
        if threshold is not None:
            # The default threshold is the calibrated score of a tied vote, and a tie must reach it.
            threshold *= 1 - calibrator.onnx_tolerance
    if positive is None or threshold is None:
        predicted = (raw if model.cost_sensitive else outputs).argmax()
    else:
        predicted = (outputs.columns(positive) >= float(threshold)).choose(positive, 1 - positive)
    graph.output(f"{graph.prefix}outputs", outputs, np.float64, ["block", n_outputs])
    graph.output(f"{graph.prefix}predicted", predicted.reshape_rows(1), np.int64, ["block", 1])
    return graph


def _run_in_blocks(features: Tensor, body: Graph) -> list[Tensor]:
    """Run `body` on equal blocks of rows, so that memory does not grow as rows times trees.

    The last block is padded with rows of zeros. An empty batch is padded to one row.
    """
    graph, n_rows = features.graph, features.apply("Shape", end=1)
    graph.count_bytes(body.n_bytes)
    last_row = n_rows.apply("Max", 1) - 1
    n_blocks = last_row / (1 + _BLOCK_CELLS // body.cells_per_row) + 1
    block_rows = last_row / n_blocks + 1
    padded = features.apply("Pad", (n_blocks * block_rows - n_rows) * [0, 0, 1, 0])
    blocks = padded.apply("Reshape", n_blocks.apply("Concat", block_rows, [-1], axis=0))
    results = graph.apply_multi(2, "Scan", blocks, body=body, num_scan_inputs=1)
    return [result.apply("Flatten", axis=2).apply("Slice", [0], n_rows, [0]) for result in results]


def _metadata(model: TrainedModel, names: list[str]) -> dict[str, Any]:
    """What a consumer needs to build the inputs and interpret the outputs."""
    inputs = [
        {"name": name, "column": column.name, "type": column.type}
        for column, name in zip(model.schema.inputs, names, strict=True)
    ]
    exposure = {"exposure": names[-1]} if model.schema.exposure else {}
    return {
        "target": model.target.name,
        "task": model.target.task,
        "classes": model.target.classes,
        "positive_class": model.target.positive_class,
        "threshold": model.threshold,
        "inputs": inputs,
        **exposure,
    }
