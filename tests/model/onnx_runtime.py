"""Runs an ONNX file on JSON rows, knowing only what the file and the manual say."""

import json
from datetime import UTC, datetime

import numpy as np
import onnx
import onnxruntime
import pytest

from woodlot.model.onnx import to_onnx
from woodlot.splines.model import SplineModel


def _seconds(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


_AS_NUMBER = {
    "number": float,
    "boolean": float,
    "datetime": _seconds,
    "time": lambda text: _seconds(f"1970-01-01 {text}"),
}


class Runtime:
    def __init__(self, contents):
        onnx.checker.check_model(contents, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        self.session = onnxruntime.InferenceSession(contents, options)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in stored.items()}

    def run(self, rows):
        inputs = {
            each["name"]: _tensor([row[each["column"]] for row in rows], each["type"])
            for each in self.metadata["inputs"]
        }
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))


def _tensor(cells, kind):
    if kind in ("category", "text"):
        return np.array([cell or "" for cell in cells], object)
    return np.array([np.nan if cell is None else _AS_NUMBER[kind](cell) for cell in cells])


def _has_kernels(predictor, n_features):
    """Gaussian kernels are multiplied and added up in another order, which changes the last bit."""
    if isinstance(predictor, SplineModel):
        return predictor.amplitudes.size > 0
    return any(
        _has_kernels(child.predictor, len(child.features or range(n_features)))
        for child in predictor.children(n_features, [])
    )


def assert_agrees(model, rows, *, exactly=False):
    """Compare ONNX with Woodlot. A model with no exp or log must agree `exactly`."""
    ours = model.score(model.schema.encode_rows(rows)[0])
    theirs = Runtime(to_onnx(model)).run(rows)
    expected = ours.predictions
    if not model.target.classes and _has_kernels(model.predictor, len(model.schema.features)):
        expected = pytest.approx(expected, rel=1e-13, abs=1e-13)
    assert theirs["prediction"].tolist() == expected
    assert [*map(type, theirs["prediction"].tolist())] == [*map(type, ours.predictions)]
    if ours.probabilities is None:
        assert list(theirs) == ["prediction"]
    else:
        np.testing.assert_allclose(
            theirs["probabilities"], ours.probabilities, rtol=0, atol=0 if exactly else 1e-13
        )
    return ours
