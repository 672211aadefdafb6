"""Trial encoders go through training, prediction, explanations and the archive."""

import numpy as np
import pyarrow.compute as pc
import pytest

from tests.reviews import made_up_words
from tests.training.tables import rows_of, table_of, trained
from woodlot.base.errors import InputError
from woodlot.model import archive
from woodlot.model.onnx import to_onnx
from woodlot.schema.encoders import ENCODERS, Encoder, Feature, StatefulEncoder

N_ROWS = 120
TREE = {"algorithm": "decision_tree", "target": "y", "features": ["x", "note"]}


class TextSize(Encoder):
    def features(self):
        return [
            Feature(self.column, "length"),
            Feature(self.column, "words", format_threshold=self.format_words),
        ]

    def transform(self, values):
        counts = [pc.utf8_length(values), pc.list_value_length(pc.utf8_split_whitespace(values))]
        return np.column_stack([count.to_numpy() for count in counts]).astype(np.float64)

    def format_words(self, threshold):
        return f"{int(threshold)} words"


class Memoriser(StatefulEncoder):
    """Looks up each string's target, which would score perfectly if it saw held-out rows."""

    def features(self):
        return [Feature(self.column, "target")]

    def check_state(self, state):
        pass

    def prepare(self, values):
        return values

    def transform_prepared(self, values):
        state = self.column.state or {}
        return np.array([state.get(text, 0.5) for text in values.to_pylist()])[:, None]

    def fit_transform(self, values, data, splits, context):
        state = dict(zip(values.to_pylist(), data.targets.tolist(), strict=True))
        return state, data.targets[:, None]


@pytest.fixture
def notes():
    """Distinct notes of similar lengths. The target says whether a note has over three words."""
    rng = np.random.default_rng(0)
    n_words = rng.integers(1, 7, N_ROWS)
    words = list(dict.fromkeys(made_up_words(2 * N_ROWS)))[:N_ROWS]
    return {
        "x": rng.normal(size=N_ROWS),
        "note": [
            ("a " * (n - 1) + word).ljust(20, "z") for word, n in zip(words, n_words, strict=True)
        ],
        "y": n_words > 3,
    }


def test_a_new_encoder_is_one_class(notes, monkeypatch):
    monkeypatch.setitem(ENCODERS, "text", TextSize)
    model = archive.from_bytes(archive.to_bytes(trained(notes, **TREE).model))
    new = {"x": [0.0, 0.0, 0.0], "note": ["so it goes on and on", "brief", None]}
    features, warnings = model.schema.encode_rows(rows_of(new))

    assert model.schema.feature_names == ["x", "note (length)", "note (words)"]
    np.testing.assert_array_equal(features.values, [[0, 20, 6], [0, 5, 1], [0, np.nan, np.nan]])
    np.testing.assert_array_equal(model.schema.encode(table_of(new))[0].values, features.values)
    assert [warning["code"] for warning in warnings] == ["unexpected_missing"]
    assert model.score(features).predictions[:2] == [True, False]
    assert model.importances() == {"note": 1, "x": 0}
    contributions = model.explain(features.values).explanations()[0].contributions
    assert list(contributions) == ["note", "x"]
    assert contributions["note"] > 0
    assert "note (words) ≤ 3 words" in model.tree(0).as_rules()
    with pytest.raises(InputError, match="reads the words of 'note', and ONNX has no operators"):
        to_onnx(model)


@pytest.mark.parametrize(
    "fields", [{}, {"rotation": "pca"}, {"resampler": "smote", "calibration": "sigmoid"}]
)
def test_a_stateful_encoder_never_sees_held_out_rows(notes, monkeypatch, fields):
    monkeypatch.setitem(ENCODERS, "text", Memoriser)
    result = trained(notes, **TREE, **fields, validation={"method": "kfold", "folds": 3})
    model = result.model

    assert np.mean((result.scores.scores > 0.5) == result.scores.actual) < 0.7
    # The served model is fitted on all rows.
    assert model.schema.columns[1].state == dict(zip(notes["note"], notes["y"], strict=True))
    features = model.schema.encode_rows(rows_of(notes))[0]
    np.testing.assert_array_equal(features.values[:, 1], notes["y"])
