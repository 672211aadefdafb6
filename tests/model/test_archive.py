"""The model archive: round trips, compatibility between versions, and damaged files."""

import contextlib
import dataclasses
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import woodlot
from tests.archives import members_of, with_array, with_manifest, zipped
from tests.tables import mixed_table
from tests.training.tables import customers, rows_of, trained
from woodlot import InputError
from woodlot.model import archive
from woodlot.predictor import Predictor
from woodlot.trees.ensemble import TreeEnsemble

FRAME, LABELS = mixed_table("multiclass", 120)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "model.woodlot"
    woodlot.save(
        woodlot.RandomForestClassifier(n_estimators=2, random_state=0).fit(FRAME, LABELS), path
    )
    return path.read_bytes()


@pytest.fixture(scope="module")
def composite():
    """PCA, then a stack of a voting ensemble and of bagged linear models on feature subsets."""
    tree, linear = (
        {"algorithm": "decision_tree", "params": {"max_depth": 2}},
        {"algorithm": "linear"},
    )
    patches = {"estimator": linear, "n_estimators": 2, "max_features": 2}
    members = [
        {"algorithm": "voting", "params": {"estimators": [tree, linear]}},
        {"algorithm": "bagging", "params": patches},
    ]
    columns = customers(90)
    columns["spend"] = [None, *columns["spend"][1:]]
    outcome = trained(
        columns,
        target="tier",
        ignore=["churn"],
        algorithm="stacking",
        params={"estimators": members, "passthrough": True, "cv": 0.4},
        rotation="pca",
        validation={"method": "holdout"},
        refit=True,
    )
    rows = rows_of({name: columns[name] for name in outcome.model.schema.names})
    return outcome.model, archive.to_bytes(outcome.model), rows


def test_a_loaded_model_is_stored_as_the_same_bytes(stored):
    assert archive.to_bytes(archive.from_bytes(stored)) == stored


def test_a_loaded_model_takes_frames_and_rows_alike(stored):
    model, complete = woodlot.Model(archive.from_bytes(stored)), FRAME.dropna()
    rows = complete.to_dict("records")
    assert np.array_equal(model.predict_proba(rows), model.predict_proba(complete))


def test_a_newer_format_is_refused_by_name(stored):
    with pytest.raises(InputError, match=r"version 3.*upgrade"):
        archive.from_bytes(with_manifest(stored, lambda manifest: manifest.update(version=3)))


def test_an_archive_opens_after_a_predictor_gains_a_field_with_a_default(stored, monkeypatch):
    monkeypatch.setattr(Predictor, "kinds", {})

    @dataclasses.dataclass(frozen=True, eq=False)
    class Later(TreeEnsemble, kind="tree_ensemble"):
        shift: float = 0.0

    assert archive.from_bytes(stored).predictor.shift == 0


def test_an_archive_opens_whatever_its_request_asked_for(stored):
    request = {"algorithm": "retired", "params": {"gone": 1}, "validation": {"method": "old"}}
    data = with_manifest(stored, lambda manifest: manifest.update(request=request))
    assert archive.from_bytes(data).request == request


@pytest.mark.parametrize("resampler", ["smote", {"name": 3}])
def test_a_requests_resampler_must_have_a_name_to_show(stored, resampler):
    with pytest.raises(InputError, match="damaged at resampler"):
        archive.from_bytes(
            with_manifest(stored, lambda m: m["request"].update(resampler=resampler))
        )


def test_pickles_and_unknown_kinds_are_refused(stored):
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(with_array(stored, "0.npy", np.array([{}], object)))
    with pytest.raises(InputError, match="unknown part"):
        archive.from_bytes(with_manifest(stored, lambda m: m["predictor"].update(kind="os.system")))


@pytest.mark.parametrize(
    ("field", "value"),
    [("left", 0), ("left", 10**6), ("left", 3), ("feature", 4), ("feature", -2), ("n_listed", 99)],
)
def test_nodes_with_invalid_indices_are_refused(stored, field, value):
    nodes = np.load(io.BytesIO(members_of(stored)["1.npy"]))
    nodes[field][0] = value
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(with_array(stored, "1.npy", nodes))


@pytest.mark.parametrize("length", [0, 10, 500, -1])
def test_a_truncated_file_is_refused(stored, length):
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(stored[:length])


def test_another_programs_zip_file_is_not_taken_for_a_compressed_model():
    with pytest.raises(InputError, match="not a Woodlot model"):
        archive.from_bytes(zipped({"table.csv": "a,b"}, zipfile.ZIP_DEFLATED))
    with pytest.raises(InputError, match="not that of a Woodlot model"):
        archive.from_bytes(zipped({"manifest.json": "{}"}))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_a_changed_byte_gives_an_error_or_a_model_that_predicts(stored, data):
    members = members_of(stored)
    name = data.draw(st.sampled_from([name for name in members if name.endswith(".npy")]))
    content = bytearray(members[name])
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(InputError):
        model = archive.from_bytes(zipped(members | {name: bytes(content)}))
        assert woodlot.Model(model).predict_proba(FRAME).shape == (120, 3)


def test_nested_predictors_survive_a_reload(composite):
    model, data, rows = composite
    for kind in ("rotated", "stack", "vote", "subspace", "linear", "tree_ensemble"):
        assert f'"kind": "{kind}"' in members_of(data)["manifest.json"].decode()
    loaded = archive.from_bytes(data)
    assert archive.to_bytes(loaded) == data
    assert np.array_equal(*(woodlot.Model(each).predict_proba(rows) for each in (loaded, model)))
    assert loaded.importances() == model.importances()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda array: np.concatenate([array, array[-1:]]),
        lambda array: array[None],
        lambda array: array.astype(np.float32),
        lambda array: np.full_like(array, np.nan if array.dtype.kind == "f" else 10**6),
    ],
    ids=["longer", "deeper", "other type", "out of range"],
)
def test_every_array_of_a_nested_predictor_is_checked(composite, corrupt):
    _, data, _ = composite
    manifest = json.loads(members_of(data)["manifest.json"])
    background, hashes = (manifest[name]["array"] for name in ("background", "training_hashes"))
    for name, content in members_of(data).items():
        if name.endswith(".npy") and (array := np.load(io.BytesIO(content))).dtype.kind in "if":
            if len(array) == 0:
                continue
            corrupted = corrupt(array)
            if name == hashes and corrupted.ndim == 1 and corrupted.dtype == array.dtype:
                continue  # Any number of any integers are valid hashes.
            if name == background:
                # Its width is fixed, not its length. NaN is valid there, so use infinity.
                corrupted = corrupt(array.T).T
                corrupted = (
                    np.nan_to_num(corrupted, nan=np.inf) if np.isnan(corrupted).all() else corrupted
                )
            with pytest.raises(InputError, match="damaged"):
                archive.from_bytes(with_array(data, name, corrupted))


@pytest.mark.parametrize(
    "change", [{"passthrough": False}, {"members": []}, {"scores_per_member": 1}], ids=str
)
def test_a_stack_whose_parts_do_not_fit_is_refused(composite, change):
    with pytest.raises(InputError, match="damaged"):
        archive.from_bytes(
            with_manifest(composite[1], lambda m: m["predictor"]["inner"].update(change))
        )


def _nested(manifest):
    for _ in range(50):
        manifest["predictor"] = {"kind": "calibrated", "predictor": manifest["predictor"]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (_nested, "nest more than"),
        (lambda m: m["predictor"].update(base={"array": "2.npy"}), "used twice"),
        (lambda m: m["predictor"].update(divisor=0.5), "not class probabilities"),
        (lambda m: m["predictor"].update(divisor=1e-320), "overflow"),
        (lambda m: m["predictor"].update(kind="sigmoid"), "unknown part"),
        (lambda m: m["target"]["classes"].append("one more"), "one output per class"),
        (lambda m: m["target"].update(task="regression"), "do not fit its task"),
        (lambda m: m["target"].update(classes=["a", "a", "b"]), "do not fit its task"),
        (lambda m: m["target"].update(column={"name": "y", "type": "time"}), "rules"),
        (lambda m: m["schema"]["columns"].append(m["schema"]["columns"][0]), "distinct names"),
        (lambda m: m["schema"]["columns"][0].update(decimal="x"), "schema.columns.0.decimal"),
        (lambda m: m["schema"].update(columns=m["schema"]["columns"][:1]), "fit its feature"),
        (lambda m: m.update(threshold=0.5), "two classes"),
        (lambda m: m.update(request={"validation": "kfold"}), "validation"),
        (lambda m: m.update(request={"seed": float("nan")}), "damaged"),
    ],
)
def test_a_manifest_that_makes_no_sense_is_refused_with_the_cause(stored, change, cause):
    with pytest.raises(InputError, match=cause):
        archive.from_bytes(with_manifest(stored, change))


def test_a_small_file_cannot_ask_for_much_memory(stored):
    with pytest.raises(InputError, match="compressed"):
        archive.from_bytes(zipped(members_of(stored), zipfile.ZIP_DEFLATED))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<i8", "fortran_order": False, "shape": (10**9,)}
    )
    with pytest.raises(InputError, match="size is not that of its data"):
        archive.from_bytes(zipped(members_of(stored) | {"0.npy": header.getvalue()}))


def test_a_flag_that_is_neither_true_nor_false_is_refused(stored):
    nodes = np.load(io.BytesIO(members_of(stored)["1.npy"]))
    nodes["missing_goes_left"].view(np.uint8)[0] = 2
    with pytest.raises(InputError, match="flag"):
        archive.from_bytes(with_array(stored, "1.npy", nodes))


def test_a_background_may_have_another_number_of_rows_within_bounds(composite):
    model, _, rows = composite

    def reloaded(n_rows):
        background = np.repeat(model.background[:1], n_rows, axis=0)
        changed = dataclasses.replace(model, background=background)
        return archive.from_bytes(archive.to_bytes(changed))

    features = model.schema.encode_rows(rows[1:2])[0]
    for n_rows in (1, 128):
        [each] = reloaded(n_rows).explain(features.values).explanations()
        assert each.baseline + sum(each.contributions.values()) == pytest.approx(each.output)
    for n_rows in (0, 129):
        with pytest.raises(InputError, match="background rows"):
            reloaded(n_rows)


@pytest.mark.parametrize("added", [{}, {"note": None, "names": []}, {"note": "a", "names": ["b"]}])
def test_a_later_field_may_be_text_optional_or_made_by_a_factory(stored, monkeypatch, added):
    monkeypatch.setattr(Predictor, "kinds", dict(Predictor.kinds))

    @dataclasses.dataclass(frozen=True, eq=False)
    class Later(TreeEnsemble, kind="later"):
        note: str | None = None
        names: tuple[str, ...] = dataclasses.field(default_factory=tuple)

    data = with_manifest(stored, lambda fields: fields["predictor"].update(added, kind="later"))
    predictor = archive.from_bytes(data).predictor
    assert (predictor.note, predictor.names) == (added.get("note"), tuple(added.get("names", ())))


def test_the_library_alone_can_load_every_kind_of_predictor():
    program = (
        "import woodlot; kinds = woodlot.predictor.Predictor.kinds; known = set(kinds); "
        "import woodlot.training; print(set(kinds) - known)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
