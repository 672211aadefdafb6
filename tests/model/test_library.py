"""`woodlot.save`, `woodlot.load` and the model that it returns."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline

import woodlot
from tests.schema.tables import typed
from woodlot.base.context import FitContext
from woodlot.model import archive
from woodlot.training import TrainingRequest, plan_training, train

X, Y = np.arange(8.0).reshape(4, 2), ["no", "no", "yes", "yes"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.woodlot"


@pytest.fixture
def model(path):
    woodlot.save(woodlot.DecisionTreeClassifier().fit(X, Y), path)
    return woodlot.load(path)


def test_a_model_shows_just_what_the_manual_lists(model):
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    public = {name for name in dir(model) if not name.startswith("_")}
    assert public == set(re.findall(r"^\| `model\.(\w+)", manual, re.MULTILINE))
    assert model.feature_names_in_.tolist() == ["x0", "x1"]
    assert model.classes_.tolist() == ["no", "yes"]
    assert (model.positive_class, model.threshold) == ("yes", None)
    assert sum(model.importances().values()) == 1


def test_a_saved_model_keeps_the_estimators_positive_class(path):
    tree = woodlot.DecisionTreeClassifier(positive_class="no").fit(X, Y)
    woodlot.save(tree, path)
    model = woodlot.load(path)
    assert model.positive_class == "no"
    assert model.predict(X).tolist() == tree.predict(X).tolist()


def test_a_loaded_model_is_saved_as_the_same_bytes(model, path, tmp_path):
    woodlot.save(model, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == path.read_bytes()


def test_a_number_in_a_list_beside_strings_is_not_read_as_text():
    table = typed("size;kind;y\n" + "1,5;a;small\n2000,5;a;large\n" * 10)
    request = TrainingRequest(target="y", algorithm="decision_tree")
    model = woodlot.Model(train(plan_training(request, table), FitContext()).model)
    assert model.predict([[1.234, "a"], [1234, "a"]]).tolist() == ["small", "large"]


@pytest.mark.parametrize("rows", [sparse.csr_array(X), {"x0": 1, "x1": 2}, [1, 2], X[:, :1]])
def test_rows_in_another_form_are_refused(model, rows):
    with pytest.raises(woodlot.InputError, match="dense array with 2 columns"):
        model.predict(rows)


@pytest.mark.parametrize(
    ("estimator", "labels", "cause"),
    [
        (make_pipeline(woodlot.DecisionTreeClassifier()), Y, "not a Pipeline"),
        (woodlot.DecisionTreeClassifier(), ["no"] * 4, "only the class 'no'"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(estimator, labels, cause, path):
    estimator.fit(X, labels)
    with pytest.raises(woodlot.InputError, match=cause):
        woodlot.save(estimator, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("features", "given", "stored"),
    [("xy", "price", "price"), ("xz", None, "y"), ("xY", None, "y_"), ("xz", "z", "z_")],
)
def test_the_target_keeps_its_name_unless_a_feature_has_it(features, given, stored, path):
    frame = pd.DataFrame(X, columns=list(features))
    woodlot.save(woodlot.DecisionTreeClassifier().fit(frame, pd.Series(Y, name=given)), path)
    assert archive.from_bytes(path.read_bytes()).target.name == stored


def test_pandas_na_is_a_missing_value(path):
    frame = pd.DataFrame({"size": [1, None, 3, 4], "kind": ["a", "b", None, "a"]})
    tree = woodlot.DecisionTreeRegressor().fit(frame, [1, 2, 3, 4])
    woodlot.save(tree, path)
    assert woodlot.load(path).predict(frame.convert_dtypes().to_numpy()).tolist() == [1, 2, 3, 4]


def test_warnings_point_at_the_callers_line(path):
    tree = woodlot.DecisionTreeClassifier().fit(pd.DataFrame({"kind": Y}), Y)
    woodlot.save(tree, path)
    for model in (tree, woodlot.load(path)):
        with pytest.warns(woodlot.WoodlotWarning, match="not seen") as caught:
            model.predict(pd.DataFrame({"kind": ["maybe"]}))
        assert [each.filename for each in caught] == [__file__]
