"""The JSON half of a model archive, and the checks that need none of its arrays.

The stored request is never held to today's catalogue, so learners' parameters are free to change.
"""

import dataclasses
import io
import json
import math
import zipfile
from types import NoneType
from typing import IO, Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import InputError, check_version
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.explain.importances import PermutationImportances
from woodlot.learners.boosting.tuning import TuningChoice
from woodlot.model.trained import TrainedModel
from woodlot.predictor import Predictor, require
from woodlot.schema import Schema, Target
from woodlot.schema.columns import CellParser
from woodlot.transforms.calibration import Calibrator
from woodlot.trees.format import NODE, Trees

FORMAT_VERSION = 2


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Validation(_Strict):
    method: str | None = None
    column: str | None = None


class _ThresholdGoal(_Strict):
    beta: Annotated[float, Field(gt=0)] = 1.0


class _Request(_Strict):
    """The parts of a stored request that are read again. The rest is only shown, as it is."""

    algorithm: str | None = None
    weight: str | None = None
    validation: _Validation = _Validation()
    threshold: _ThresholdGoal | None = None


class Manifest(_Strict):
    format: Literal["woodlot"] = "woodlot"
    version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    inputs: Schema = Field(alias="schema")
    target: Target
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    cost_sensitive: bool = True
    """Version 1 lacks this field, and always picks a class before calibration."""
    request: dict[str, Any]
    choices: list[TuningChoice] | None = None
    predictor: Any
    """This and the next three are as `archive` packs them."""
    permutation: Any = None
    background: Any = None
    training_hashes: Any = None

    def to_json(self) -> str:
        return json.dumps(self.model_dump(by_alias=True), allow_nan=False)


def read_manifest(text: bytes) -> Manifest:
    fields = from_json(text, allow_inf_nan=False)
    require(fields.get("format") == "woodlot", "its manifest is not that of a Woodlot model")
    check_version("the model archive", fields["version"], FORMAT_VERSION)
    manifest = Manifest.model_validate(fields)
    _Request.model_validate(manifest.request)
    # A number such as 1e999 is read as infinity, which this refuses.
    json.dumps([manifest.request, manifest.target.classes], allow_nan=False)
    _check_inputs(manifest.inputs)
    _check_target(manifest.target)
    require(
        manifest.threshold is None or manifest.target.task == "binary",
        "a threshold needs two classes",
    )
    return manifest


def _check_inputs(schema: Schema) -> None:
    require(0 < len(schema.columns) == len(set(schema.names)), "its columns lack distinct names")
    for column in schema.columns:
        require(
            len(set(column.categories)) == len(column.categories)
            and (column.holds_strings or not column.categories),
            f"the categories of {column.name!r} are invalid",
        )


def _check_target(target: Target) -> None:
    classes, rules = target.classes, target.column
    fits_task = {
        "regression": not classes and (rules is None or rules.type == "number"),
        "binary": len(classes) == 2,
        "multiclass": len(classes) > 2,
    }
    require(
        fits_task[target.task]
        and len(set(classes)) == len(classes)
        and (target.positive_index is not None) == (target.task == "binary"),
        "its classes do not fit its task",
    )
    if rules is not None:
        parser = CellParser(rules)
        try:
            labels = {parser(label) for label in classes}
        except ValueError:
            labels = set()
        require(
            rules.name == target.name and len(labels) == len(classes),
            "its classes do not fit the rules of their column",
        )


# MERGED from woodlot.archive:
# The model archive: a zip file of one JSON manifest and plain NumPy arrays.
#
# Nothing in it is code. A predictor is stored as its kind and its fields, and only Woodlot's own
# kinds can be rebuilt. Kernels do not check bounds, so a model is checked in full as it loads.
#
# Every archive must stay readable. So a stored field is never renamed, and a new one has a default
# that keeps old models' answers. Fields that a reader does not know are ignored, so one that
# changes
# an answer also raises `FORMAT_VERSION`.
#
# A field holds an array, a predictor, trees, a bool, int, float, str or literal, or a tuple of
# one of
# these. Its type may end in `| None`.


_MANIFEST = "manifest.json"
_ARRAY_TYPES = (NODE, np.dtype("<f8"), np.dtype("<i8"), np.dtype("<i4"))
_MOST_LEVELS = 40


def to_bytes(model: TrainedModel) -> bytes:
    arrays: list[Array] = []
    manifest = Manifest(
        schema=model.schema,
        target=model.target,
        threshold=model.threshold,
        cost_sensitive=model.cost_sensitive,
        request=model.request,
        choices=model.choices,
        predictor=_pack(model.predictor, arrays),
        permutation=_pack(model.permutation, arrays),
        background=_pack(model.background, arrays),
        training_hashes=_pack(model.training_hashes, arrays),
    )
    buffer = io.BytesIO()
    # A bare ZipInfo has a fixed date, so that equal models give equal bytes.
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest.to_json())
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
    return buffer.getvalue()


def from_bytes(data: bytes) -> TrainedModel:
    return from_file(io.BytesIO(data))


def from_file(file: IO[bytes], limits: Limits = DEFAULT_LIMITS) -> TrainedModel:
    """From a seekable file, which is never whole in memory beside the model."""
    n_bytes = file.seek(0, io.SEEK_END)
    try:
        # Sums of damaged numbers may overflow, which the checks then notice.
        with zipfile.ZipFile(file) as archive, np.errstate(all="ignore"):
            _check_members(archive, n_bytes, limits)
            return _read(archive)
    except InputError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        reason = f"{'.'.join(map(str, fault['loc'])):.100}: {fault['msg']}"
        raise InputError("damaged_model", f"the model archive is damaged at {reason}") from error
    except Exception as error:  # Damage surfaces as a dozen kinds of error in zip, JSON and NumPy.
        message = (
            f"the file is not a Woodlot model archive, or is damaged ({error!s:.200}); use it "
            "whole, as it was downloaded or saved, without unpacking or compressing it"
        )
        raise InputError("damaged_model", message) from error


def _check_members(archive: zipfile.ZipFile, n_bytes: int, limits: Limits) -> None:
    """Make sure that the members take no more memory than the file."""
    members, manifest = archive.infolist(), archive.getinfo(_MANIFEST)
    require(
        all(member.compress_type == zipfile.ZIP_STORED for member in members),
        "its members must not be compressed; send the file as it was downloaded",
    )
    require(sum(member.file_size for member in members) <= n_bytes, "it is smaller than its parts")
    limits.check_json_size(manifest.file_size, "the model's manifest")


def _read(archive: zipfile.ZipFile) -> TrainedModel:
    manifest, parts = read_manifest(archive.read(_MANIFEST)), _Unpacker(archive)
    model = TrainedModel(
        schema=manifest.inputs,
        target=manifest.target,
        predictor=parts.unpack(manifest.predictor, Predictor),
        threshold=manifest.threshold,
        cost_sensitive=manifest.cost_sensitive,
        request=manifest.request,
        choices=manifest.choices,
        permutation=parts.unpack(manifest.permutation, PermutationImportances | None),
        background=parts.unpack(manifest.background, Floats | None),
        training_hashes=parts.unpack(manifest.training_hashes, Integers | None),
    )
    model.check()
    return model


def _kinds() -> dict[str, type]:
    return {"trees": Trees, "permutation": PermutationImportances, **Predictor.kinds}


def _stored_name(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("stored_as", field.name))


def _pack(value: Any, arrays: list[Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return [_pack(member, arrays) for member in value]
    if dataclasses.is_dataclass(value):
        fields = {
            _stored_name(field): _pack(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
        }
        names = {kind: name for name, kind in _kinds().items()}
        return {"kind": names[type(value)], **fields}
    return value


class _Unpacker:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = set(archive.namelist())

    def unpack(self, stored: Any, expected: Any, depth: int = 0) -> Any:
        """Rebuild a field, insisting on the type that its class declares."""
        if NoneType in get_args(expected):
            return None if stored is None else self.unpack(stored, get_args(expected)[0], depth)
        expected = getattr(get_origin(expected), "__value__", expected)  # NDArray may be an alias
        origin = get_origin(expected)
        if origin is np.ndarray:
            return self._array(stored["array"])
        if origin is tuple:
            return tuple(self.unpack(member, get_args(expected)[0], depth) for member in stored)
        if origin is Literal:
            require(stored in get_args(expected), f"{stored!r:.60} is not a known setting")
            return stored
        if expected in (bool, int, float, str):
            require(
                type(stored) is expected and (expected is str or np.isfinite(stored)),
                "a setting is invalid",
            )
            return stored
        kind = _kinds().get(stored["kind"], object)
        require(
            issubclass(kind, expected) and issubclass(kind, Calibrator) == (expected is Calibrator),
            f"it holds an unknown part, {stored['kind']!r:.60}",
        )
        require(depth < _MOST_LEVELS, f"its parts nest more than {_MOST_LEVELS} deep")
        hints = get_type_hints(kind)
        arguments = {}
        for field in dataclasses.fields(kind):
            name = _stored_name(field)
            if name in stored or field.default is field.default_factory is dataclasses.MISSING:
                arguments[field.name] = self.unpack(stored[name], hints[field.name], depth + 1)
        return kind(**arguments)

    def _array(self, name: str) -> Array:
        # Were an array shared, a small file could stand for a model of any size.
        require(name in self._unread, f"the array {name!r:.60} is missing or used twice")
        self._unread.remove(name)
        with self._archive.open(name) as member:
            require(np.lib.format.read_magic(member) == (1, 0), "an array has an unknown format")
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            n_bytes = self._archive.getinfo(name).file_size - member.tell()
            require(
                dtype in _ARRAY_TYPES and math.prod(shape) * dtype.itemsize == n_bytes,
                "an array's type or size is not that of its data",
            )
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
        # To NumPy any byte but 0 is true, while a kernel may read just one bit of it.
        flags = [array[field] for field in dtype.names or () if dtype[field] == np.bool_]
        require(all((flag.view(np.uint8) <= 1).all() for flag in flags), "a flag is invalid")
        return np.require(array, requirements=["C", "W"])
