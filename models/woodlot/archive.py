"""The model archive: a zip file of one JSON manifest and plain NumPy arrays.

Nothing in it is code. A predictor is stored as its kind and its fields, and only Woodlot's own
kinds can be rebuilt. Kernels do not check bounds, so a model is checked in full as it loads.
"""

import dataclasses
import io
import json
import os
import zipfile
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from sklearn.utils.validation import check_is_fitted

from woodlot.arrays import Array, Floats
from woodlot.errors import InputError
from woodlot.explain.permutation import PermutationImportances
from woodlot.explain.sampled import check_background
from woodlot.learner import Learner
from woodlot.model import Model
from woodlot.predictor import Predictor, require
from woodlot.schema import Schema, Target
from woodlot.trees.format import Trees

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"


def save(model: Model | Learner, path: str | os.PathLike[str]) -> None:
    """Write a model, or a fitted estimator, to a file that `load` reads."""
    Path(path).write_bytes(to_bytes(model if isinstance(model, Model) else _as_model(model)))


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` wrote or the service sent. It predicts what they predict."""
    return from_bytes(Path(path).read_bytes())


def to_bytes(model: Model) -> bytes:
    arrays: list[Array] = []
    manifest = {
        "format": "woodlot",
        "version": FORMAT_VERSION,
        "schema": model.schema.model_dump(mode="json"),
        "target": model.target.model_dump(mode="json"),
        "threshold": model.threshold,
        "recipe": model.recipe,
        "predictor": _pack(model.predictor, arrays),
        "permutation": _pack(model.permutation, arrays),
        "background": _pack(model.background, arrays),
    }
    buffer = io.BytesIO()
    # A bare ZipInfo has a fixed date, so that equal models give equal bytes.
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()


def from_bytes(data: bytes) -> Model:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _read(archive)
    except InputError:
        raise
    except Exception as error:  # Damage surfaces as a dozen kinds of error in zip, JSON and NumPy.
        message = f"the file is not a Woodlot model archive, or is damaged: {error}"
        raise InputError("damaged_model", message) from error


def _read(archive: zipfile.ZipFile) -> Model:
    require(
        all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist()),
        "its members must not be compressed",
    )
    manifest = json.loads(archive.read(_MANIFEST))
    require(manifest["format"] == "woodlot", "its manifest names another format")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            "newer_model_format",
            f"the model archive has format version {manifest['version']}, and this release reads "
            f"up to version {FORMAT_VERSION}; upgrade Woodlot",
        )
    model = Model(
        schema=Schema.model_validate(manifest["schema"]),
        target=Target.model_validate(manifest["target"]),
        predictor=_unpack(manifest["predictor"], Predictor, archive),
        threshold=manifest["threshold"],
        recipe=dict(manifest["recipe"]),
        permutation=_unpack_optional(manifest["permutation"], PermutationImportances, archive),
        background=_unpack_optional(manifest["background"], Floats, archive),
    )
    require(model.threshold is None or 0 <= model.threshold <= 1, "the threshold is invalid")
    model.predictor.check(model.schema.category_counts, max(1, len(model.target.classes)))
    if model.permutation is not None:
        model.permutation.check(len(model.schema.columns))
    if model.background is not None:
        check_background(model.background, model.schema.category_counts)
    return model


def _kinds() -> dict[str, type]:
    return {"trees": Trees, "permutation": PermutationImportances, **Predictor.kinds}


def _pack(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return [_pack(member, arrays) for member in value]
    if dataclasses.is_dataclass(value):
        fields = {f.name: _pack(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
        names = {kind: name for name, kind in _kinds().items()}
        return {"kind": names[type(value)], **fields}
    return value


def _unpack_optional(stored: Any, expected: Any, archive: zipfile.ZipFile) -> Any:
    return None if stored is None else _unpack(stored, expected, archive)


def _unpack(stored: Any, expected: Any, archive: zipfile.ZipFile) -> Any:
    """Rebuild a field, insisting on the type that its class declares."""
    expected = getattr(get_origin(expected), "__value__", expected)  # NDArray may be an alias
    origin = get_origin(expected)
    if origin is np.ndarray:
        with archive.open(stored["array"]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            require(not member.read(1), "an array is followed by other data")
        return np.require(array, requirements=["C", "W"])
    if origin is tuple:
        return tuple(_unpack(member, get_args(expected)[0], archive) for member in stored)
    if origin is Literal:
        require(stored in get_args(expected), f"{stored!r} is not a known setting")
        return stored
    if expected in (bool, int, float):
        require(type(stored) is expected and np.isfinite(stored), "a setting is invalid")
        return stored
    kind = _kinds().get(stored["kind"], object)
    require(issubclass(kind, expected), f"it holds an unknown part, {stored['kind']!r}")
    hints = get_type_hints(kind)
    names = [field.name for field in dataclasses.fields(kind)]
    return kind(**{name: _unpack(stored[name], hints[name], archive) for name in names})


def _as_model(learner: Learner) -> Model:
    check_is_fitted(learner, "predictor_")
    classes = learner.classes_.tolist() if hasattr(learner, "classes_") else []
    target = Target(name="y", task="multiclass" if classes else "regression", classes=classes)
    if len(classes) == 2:
        target.task, target.positive_index = "binary", 1
    schema = learner.schema_ or Schema.of_array(learner.n_features_in_)
    return Model(schema, target, learner.predictor_)
