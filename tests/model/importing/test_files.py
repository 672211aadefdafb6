"""Other libraries' files: their forms, their damage, their options, and what becomes of them."""

import gzip
import io
import json
import os
import pickle
import random
import re
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.model.importing.sources import TABLES, fit_lightgbm, fit_xgboost, imported, quietly
from tests.model.onnx_runtime import Runtime
from woodlot import InputError
from woodlot.base.limits import Limits
from woodlot.model.importing import ImportOptions, read_model

X, Y = TABLES["binary"]
N_DAMAGES = int(os.environ.get("MODEL_DAMAGES", "150"))


@pytest.fixture(scope="module")
def boosters():
    return (
        fit_lightgbm(X, Y, 3, objective="binary"),
        fit_xgboost(X, Y, 3, objective="binary:logistic"),
    )


@pytest.fixture(scope="module")
def files(boosters):
    saved = {form: bytes(boosters[1].save_raw(form)) for form in ("json", "ubj")}
    return saved | {"txt": boosters[0].model_to_string().encode()}


def read(data, limits=Limits(), **options):  # noqa: B008
    return read_model(io.BytesIO(data), ImportOptions.of(options), limits)[0]


def scores(data):
    return woodlot.Model(read(data)).predict_proba(X).tolist()


@pytest.mark.parametrize("form", ["txt", "json"])
def test_a_file_may_be_saved_in_other_ways(files, form):
    data = files[form]
    text = json.dumps(json.loads(data), indent=1) if form == "json" else data.decode()
    text = text.replace("\n", "\r\n")
    for other in (gzip.compress(data), text.encode("utf-8-sig"), text.encode("utf-16")):
        assert scores(other) == scores(data)


def test_text_for_a_label_encoded_column_points_to_categories(tmp_path):
    plans = np.arange(len(Y)) % 3
    codes = pd.DataFrame({"plan": plans, "size": np.arange(len(Y)) / 7})
    names = ["basic", "plus", "pro"]
    texts = codes.assign(plan=np.array(names)[plans])
    for fit in (fit_lightgbm, fit_xgboost):
        booster = fit(codes, plans * 1.0, 2)
        woodlot.save(imported(booster, tmp_path / "model.json"), path := tmp_path / "model.woodlot")
        for rows in (texts, texts.to_dict("records")):
            with pytest.raises(InputError, match=r"'basic' is not a.*label-encoded.*`categories`"):
                woodlot.load(path).predict(rows)
        named = imported(booster, tmp_path / "model.json", categories={"plan": names})
        assert named.predict(texts).tolist() == woodlot.load(path).predict(codes).tolist()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was opened",)


def test_other_kinds_of_file_are_named(boosters):
    lightgbm, xgboost = boosters
    pickles = [pickle.dumps(Trap(), protocol) for protocol in range(6)]
    for compress in (0, "zlib", "gzip", "bz2", "xz", "lzma"):
        joblib.dump(Trap(), file := io.BytesIO(), compress)
        pickles.append(file.getvalue())
    kinds = {
        "never opened": pickles,
        "`dump_model` dump": [
            json.dumps(lightgbm.dump_model()).encode(),
            f"booster[0]:\n{xgboost.get_dump()[0]}".encode(),
            f"[\n{xgboost.get_dump(dump_format='json')[0]}]".encode(),
        ],
        "`save_config`": [xgboost.save_config().encode()],
        "old binary format": [b"binf" + bytes(200), bytes(136) + b"\x09" + bytes(7) + b"reg:gamma"],
        "CatBoost": [b"CBM1\0\0", b'{"oblivious_trees": []}'],
        "nor a LightGBM": [b"", b"a,b\n1,2\n", b"{}"],
    }
    for named, examples in kinds.items():
        for data in examples:
            with pytest.raises(InputError, match=f"^the file is .*{named}.*`woodlot.save`$"):
                read(data)


@pytest.mark.parametrize("form", ["txt", "json", "ubj"])
def test_a_file_that_is_cut_short_is_refused(files, form):
    data = files[form].rstrip()
    for end in [*range(1, len(data), len(data) // 60), len(data) - 1]:
        if not data[:end].rstrip().endswith(b"end of parameters"):
            with pytest.raises(InputError):
                read(data[:end])


@pytest.mark.parametrize("form", ["txt", "json", "ubj"])
def test_random_damage_is_refused_or_leaves_a_usable_model(files, form):
    rng, data, n_refused = random.Random(0), files[form], 0
    numbers = [*re.finditer(rb"-?\d[\d.]*", data[: data.find(b"\nparameters")])]
    others = [
        b"0",
        b"1",
        b"-1",
        b"7",
        b"",
        b"1e999",
        b"NaN",
        b"2147483648",
        b"9" * 30,
        b"[]",
        b"null",
    ]
    for _ in range(N_DAMAGES):
        if form == "ubj" or rng.random() < 0.3:
            start = rng.randrange(len(data))
            stop, new = start + 1, rng.randbytes(1)
        else:
            (start, stop), new = rng.choice(numbers).span(), rng.choice(others)
        try:
            model = read(data[:start] + new + data[stop:], Limits(max_columns=100))
        except InputError:
            n_refused += 1
            continue
        row = quietly(model.schema.encode_rows, [model.schema.blank_row()])[0]
        assert len(quietly(model.score, row).predictions) == 1
        assert model.tree(0).as_rules()
    assert n_refused > N_DAMAGES / 10


def test_loops_and_false_sizes_are_refused(files):
    for data in (
        re.sub(rb"left_child=\S+", b"left_child=0", files["txt"]),
        re.sub(rb"left_child=\S+", b"left_child=99999999", files["txt"]),
        files["json"].replace(b'"left_children":[1,3', b'"left_children":[1,1'),
        files["json"].replace(b'"num_feature":"10"', b'"num_feature":"10000000000"'),
        b"{i\x01a[$Z#L\0\0\0\0\x7f\xff\xff\xff}",
        b"{i\x01a[#L\0\0\x7f\xff\xff\xff\xff\xffZ",
        b"{i\x01a" + b"[" * 100_000,
        b'{"a":' + b"[" * 100_000,
    ):
        with pytest.raises(InputError, match="damaged"):
            read(data)
    with pytest.raises(InputError, match="larger than the limit of 1 MB"):
        read(gzip.compress(b"tree\n" + bytes(3_000_000)), Limits(max_json_mb=1))
    with pytest.raises(InputError, match="over 100 times its size"):
        woodlot.load(io.BytesIO(gzip.compress(b"tree\n" + bytes(40_000_000), 1)))
    with pytest.raises(InputError, match="limit of 2"):
        read(files["txt"], Limits(max_trees=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b", "c"]}, "3 labels, but the model has 2"),
        ({"classes": ["a", 1]}, "all text"),
        ({"classes": ["a", "a"]}, "twice"),
        ({"positive_class": "yes?"}, "no class"),
        ({"columns": ["a"]}, "1 name, but the model has 10"),
        ({"columns": X.columns[::-1]}, "keep the order"),
        ({"categories": {"towns": ["a"]}}, "did you mean 'town'"),
        ({"categories": {"size": ["L", "M", "S"]}}, "another order"),
        ({"target": "Town"}, "one of the features"),
        ({"iterations": 4}, "has 3 rounds"),
        ({"colums": []}, "did you mean 'columns'"),
    ],
)
def test_options_that_do_not_fit_are_refused(files, options, message):
    for data in files.values():
        with pytest.raises(InputError, match=message):
            read(data, **options)


@pytest.mark.parametrize(
    ("fit", "table", "params", "options"),
    [
        (fit_lightgbm, "regression", {"zero_as_missing": True, "reg_sqrt": True}, {}),
        (fit_lightgbm, "multiclass", {"objective": "ova", "num_class": 3}, {"classes": [3, 1, 2]}),
        (fit_xgboost, "regression", {}, {"missing": 0}),
    ],
)
def test_an_archive_and_onnx_keep_the_librarys_rules(tmp_path, fit, table, params, options):
    X, y = TABLES[table]
    model = imported(fit(X, y, **params), tmp_path / "model.json", **options)
    rows = X.astype(dict.fromkeys(("town", "size", "store"), "string"))
    rows = rows.assign(town=rows["town"].replace("Ely", "Oslo"), member=X["member"] * 1.0)
    rows.columns = model.feature_names_in_
    is_regression = table == "regression"
    expected = quietly(model.predict if is_regression else model.predict_proba, rows)

    for name in ("model.woodlot", "model.onnx"):
        woodlot.save(model, tmp_path / name)
    again = woodlot.load(tmp_path / "model.woodlot")
    assert np.array_equal(
        quietly(again.predict if is_regression else again.predict_proba, rows), expected
    )
    records = rows.astype(object).where(pd.notna(rows), None).to_dict("records")
    results = Runtime((tmp_path / "model.onnx").read_bytes()).run(records)
    np.testing.assert_allclose(
        results["prediction" if is_regression else "probabilities"], expected, 1e-12
    )
    with pytest.raises(InputError, match="archive holds its own"):
        woodlot.load(tmp_path / "model.woodlot", target="y")


def test_a_tree_shows_where_unseen_categories_and_zeros_go():
    booster = fit_lightgbm(*TABLES["regression"], 5, zero_as_missing=True)
    model = read(booster.model_to_string().encode())
    views = [model.tree(number) for number in range(5)]
    splits = [node["split"] for view in views for node in view.as_json()["nodes"] if node["split"]]
    towns = [split for split in splits if split["column"] == "town"]
    assert towns
    assert all(split["unseen"] == split["right"] for split in towns)
    assert "The value 0 counts as empty" in views[0].as_rules()


@pytest.mark.parametrize("fit", [fit_lightgbm, fit_xgboost])
def test_boosting_continues_from_an_imported_model(tmp_path, fit):
    X, y = TABLES["regression"]
    first = imported(fit(X, y, 3), tmp_path / "model.json")
    more = woodlot.ExtremeBoostingRegressor(n_estimators=5).fit(X, y, init_model=first)
    rows = X.assign(town=X["town"].cat.rename_categories({"Ely": "Oslo"}))
    stages = list(quietly(more.staged_predict, rows))
    np.testing.assert_allclose(stages[2], quietly(first.predict, rows), 1e-6)
    np.testing.assert_allclose(stages[-1], quietly(more.predict, rows), 1e-6)


def test_boosting_continues_where_zero_is_missing(tmp_path):
    first = imported(fit_lightgbm(X, Y, objective="binary", zero_as_missing=True), tmp_path / "m")
    more = woodlot.ExtremeBoostingClassifier(n_estimators=3)
    more.fit(X, Y, init_model=first, eval_set=(X, Y))
    actual = more.predict_proba(X)[np.arange(len(Y)), np.searchsorted(more.classes_, Y)]
    assert more.best_score == pytest.approx(-np.log(actual).mean())


def test_a_continued_model_is_measured_and_staged_by_the_librarys_rules(tmp_path):
    X, y = TABLES["regression"]
    first = imported(fit_xgboost(X, y, 3), tmp_path / "model.json")
    rows = X.assign(town=X["town"].cat.rename_categories({"Ely": "Oslo", "York": "Rome"}))
    by_town = y + 100 * X["town"].isin(["Ely", "Ayr"])
    more = woodlot.ExtremeBoostingRegressor(n_estimators=10)

    quietly(more.fit, X, by_town, init_model=first, eval_set=(rows, by_town), eval_metric="mae")

    predicted = quietly(more.predict, rows)
    assert np.array_equal(list(quietly(more.staged_predict, rows))[-1], predicted)
    assert more.best_score == pytest.approx(np.abs(predicted - by_town).mean())


def test_text_among_numbers_does_not_multiply_the_memory(files):
    document = json.loads(files["json"])
    tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    tree["left_children"] = ["x" * 5000, *[0] * 5000]
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="damaged"):
            read(json.dumps(document).encode())
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
