"""The model archive: an uncompressed zip file of one JSON manifest and plain NumPy arrays.

An archive holds no code and no pickle. A predictor is stored as its kind and its dataclass fields,
and only registered kinds can be rebuilt. Kernels do not check bounds, so loading validates the
whole model.

A field may hold an array, a predictor, `Trees`, a bool, int, float, str or `Literal`, or a tuple of
one of these. Its type may end in `| None`.

Every released archive must stay readable. So a stored name never changes, and a new field needs a
default that preserves old models' predictions. Readers ignore unknown fields, so a new field that
changes predictions must also raise `FORMAT_VERSION`.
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
from woodlot.explain.effects import PartialDependence
from woodlot.explain.importances import PermutationImportances
from woodlot.learners.boosting.tuning import TuningChoice
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.histograms import Histograms
from woodlot.monitoring.reference import Reference
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.predictor import Predictor, require
from woodlot.schema import Schema, Target
from woodlot.schema.columns import CellParser
from woodlot.schema.encoders import StatefulEncoder
from woodlot.schema.features import encoder_for
from woodlot.text.model import TextModel, Vocabulary
from woodlot.transforms import pca  # noqa: F401  (It registers a kind that no learner imports.)
from woodlot.transforms.calibration import Calibrator
from woodlot.transforms.conformal import Conformal, ErrorScale, NestedIntervals
from woodlot.trees.format import NODE, Trees

FORMAT_VERSION = 2

_MANIFEST = "manifest.json"
_ARRAY_TYPES = (NODE, *map(np.dtype, ["<f8", "<f4", "<i8", "<i4", "?"]))
_MAX_NESTING = 40


def to_bytes(model: TrainedModel) -> bytes:
    """Serialise a model. Equal models give equal bytes."""
    arrays: list[Array] = []
    manifest = _Manifest(
        schema=model.schema,
        target=model.target,
        threshold=model.threshold,
        cost_sensitive=model.cost_sensitive,
        request=model.request,
        choices=model.choices,
        objective=model.objective,
        predictor=_pack(model.predictor, arrays),
        permutation=_pack(model.permutation, arrays),
        background=_pack(model.background, arrays),
        training_hashes=_pack(model.training_hashes, arrays),
        dependence=_pack(model.dependence, arrays),
        conformal=_pack(model.conformal, arrays),
        reference=_pack(model.reference, arrays),
        states={
            column.name: _pack(column.state, arrays)
            for column in model.schema.columns
            if column.state is not None
        },
    )
    return _zipped(manifest.to_json(), arrays)


def reference_to_bytes(reference: Reference) -> bytes:
    """A reference alone, so that it can be read without loading its model."""
    arrays: list[Array] = []
    return _zipped(json.dumps(_pack(reference, arrays)), arrays)


def reference_from_bytes(data: bytes) -> Reference:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        stored = from_json(archive.read(_MANIFEST))
        reference: Reference = _Unpacker(archive).unpack(stored, Reference)
    return reference


def _zipped(manifest: str, arrays: list[Array]) -> bytes:
    buffer = io.BytesIO()
    # A ZipInfo with no date uses a fixed one, which keeps the bytes reproducible.
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, (1, 0), allow_pickle=False)
    return buffer.getvalue()


def from_bytes(data: bytes) -> TrainedModel:
    return from_file(io.BytesIO(data))


def from_file(file: IO[bytes], limits: Limits = DEFAULT_LIMITS) -> TrainedModel:
    """Load a model from a seekable file, one array at a time. Raises `InputError` if damaged."""
    n_bytes = file.seek(0, io.SEEK_END)
    try:
        # Damaged numbers may overflow during validation, which then rejects them.
        with zipfile.ZipFile(file) as archive, np.errstate(all="ignore"):
            _check_zip_entries(archive, n_bytes, limits)
            return _read(archive)
    except InputError:
        raise
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = f"{'.'.join(map(str, first_error['loc'])):.100}: {first_error['msg']}"
        raise InputError("damaged_model", f"the model archive is damaged at {reason}") from error
    except Exception as error:  # zipfile, JSON and NumPy raise many types for a damaged file.
        message = (
            f"the file is not a Woodlot model archive, or is damaged ({error!s:.200}); use it "
            "whole, as it was downloaded or saved, without unpacking or compressing it"
        )
        raise InputError("damaged_model", message) from error


def _check_zip_entries(archive: zipfile.ZipFile, n_bytes: int, limits: Limits) -> None:
    """Guard against zip bombs: the contents may not take more memory than the file itself."""
    entries, manifest = archive.infolist(), archive.getinfo(_MANIFEST)
    require(
        all(entry.compress_type == zipfile.ZIP_STORED for entry in entries),
        "its members must not be compressed; send the file as it was downloaded",
    )
    require(sum(entry.file_size for entry in entries) <= n_bytes, "it is smaller than its parts")
    limits.check_json_size(manifest.file_size, "the model's manifest")


def _read(archive: zipfile.ZipFile) -> TrainedModel:
    manifest, unpacker = _read_manifest(archive.read(_MANIFEST)), _Unpacker(archive)
    model = TrainedModel(
        schema=_fitted_schema(manifest, unpacker),
        target=manifest.target,
        predictor=unpacker.unpack(manifest.predictor, Predictor),
        threshold=manifest.threshold,
        cost_sensitive=manifest.cost_sensitive,
        request=manifest.request,
        choices=manifest.choices,
        objective=_objective_of(manifest),
        permutation=unpacker.unpack(manifest.permutation, PermutationImportances | None),
        background=unpacker.unpack(manifest.background, Floats | None),
        training_hashes=unpacker.unpack(manifest.training_hashes, Integers | None),
        dependence=unpacker.unpack(manifest.dependence, PartialDependence | None),
        conformal=unpacker.unpack(manifest.conformal, Conformal | None),
        reference=unpacker.unpack(manifest.reference, Reference | None),
    )
    model.check()
    return model


def _fitted_schema(manifest: "_Manifest", unpacker: "_Unpacker") -> Schema:
    states = {}
    for index, column in enumerate(manifest.inputs.columns):
        if isinstance(encoder := encoder_for(column), StatefulEncoder):
            require(column.name in manifest.states, f"nothing was learnt for {column.name!r:.60}")
            states[index] = unpacker.unpack(manifest.states[column.name], encoder.state_type)
            encoder.check_state(states[index])
    return manifest.inputs.with_states(states)


def _kinds() -> dict[str, type]:
    """Every class that can be stored, by its `kind`."""
    parts = {"trees": Trees, "permutation": PermutationImportances, "dependence": PartialDependence}
    intervals = {"conformal": Conformal, "error_scale": ErrorScale, "nested": NestedIntervals}
    text = {"text": TextModel, "vocabulary": Vocabulary}
    drift = {"reference": Reference, "histograms": Histograms}
    return {**parts, **intervals, **text, **drift, **Predictor.kinds}


def _stored_name(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("stored_as", field.name))


def _pack(value: Any, arrays: list[Array]) -> Any:
    """`value` as JSON. Each array is appended to `arrays`, and replaced by its file name."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return [_pack(item, arrays) for item in value]
    if dataclasses.is_dataclass(value):
        fields = {
            _stored_name(field): _pack(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
        }
        names = {kind: name for name, kind in _kinds().items()}
        return {"kind": names[type(value)], **fields}
    return value


class _Unpacker:
    """Reverses `_pack`, and trusts nothing that it reads."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = set(archive.namelist())

    def unpack(self, stored: Any, expected: Any, depth: int = 0) -> Any:
        """Rebuild a value, and reject it unless it has the `expected` type annotation."""
        if NoneType in get_args(expected):
            return None if stored is None else self.unpack(stored, get_args(expected)[0], depth)
        expected = getattr(get_origin(expected), "__value__", expected)  # NDArray may be an alias
        origin = get_origin(expected)
        if origin is np.ndarray:
            return self._array(stored["array"])
        if origin is tuple:
            return tuple(self.unpack(item, get_args(expected)[0], depth) for item in stored)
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
        # A calibrator takes probabilities, so it is valid only in a field declared as one.
        require(
            issubclass(kind, expected) and issubclass(kind, Calibrator) == (expected is Calibrator),
            f"it holds an unknown part, {stored['kind']!r:.60}",
        )
        require(depth < _MAX_NESTING, f"its parts nest more than {_MAX_NESTING} deep")
        hints = get_type_hints(kind)
        arguments = {}
        for field in dataclasses.fields(kind):
            name = _stored_name(field)
            if name in stored or field.default is field.default_factory is dataclasses.MISSING:
                arguments[field.name] = self.unpack(stored[name], hints[field.name], depth + 1)
        return kind(**arguments)

    def _array(self, name: str) -> Array:
        # If arrays could be shared, a small file could expand to a model of any size.
        require(name in self._unread, f"the array {name!r:.60} is missing or used twice")
        self._unread.remove(name)
        with self._archive.open(name) as entry:
            require(np.lib.format.read_magic(entry) == (1, 0), "an array has an unknown format")
            shape, _, dtype = np.lib.format.read_array_header_1_0(entry)
            n_bytes = self._archive.getinfo(name).file_size - entry.tell()
            require(
                dtype in _ARRAY_TYPES and math.prod(shape) * dtype.itemsize == n_bytes,
                "an array's type or size is not that of its data",
            )
            entry.seek(0)
            array = np.lib.format.read_array(entry, allow_pickle=False)
        # NumPy reads any nonzero byte as true, but a kernel may test only its lowest bit.
        parts = [array[field] for field in dtype.names] if dtype.names else [array]
        flags = [part for part in parts if part.dtype == np.bool_]
        require(all((flag.view(np.uint8) <= 1).all() for flag in flags), "a flag is invalid")
        return np.require(array, requirements=["C", "W"])


class _StrictModel(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Manifest(_StrictModel):
    """The contents of `manifest.json`."""

    format: Literal["woodlot"] = "woodlot"
    version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    inputs: Schema = Field(alias="schema")
    target: Target
    threshold: Annotated[float, Field(ge=0, le=1)] | None
    cost_sensitive: bool = True
    """Version 1 lacks this field, and always picked the class before calibration."""
    request: dict[str, Any]
    choices: list[TuningChoice] | None = None
    objective: dict[str, Any] | None = None
    predictor: Any
    """This field and those after it are written by `_pack`."""
    permutation: Any = None
    background: Any = None
    training_hashes: Any = None
    dependence: Any = None
    conformal: Any = None
    reference: Any = None
    states: dict[str, Any] = Field(default_factory=dict, exclude_if=lambda states: not states)
    """What the encoders learnt, by column."""

    def to_json(self) -> str:
        return json.dumps(self.model_dump(by_alias=True), allow_nan=False)


class _StoredValidation(_StrictModel):
    method: str | None = None
    column: str | None = None


class _StoredThreshold(_StrictModel):
    beta: Annotated[float, Field(gt=0)] = 1.0


class _StoredResampler(_StrictModel):
    name: str | None = None


class _StoredRequest(_StrictModel):
    """The fields of the stored training request that code reads. The others are only displayed.

    The request is never validated against the current catalogue, so learners' parameters can
    change.
    """

    algorithm: str | None = None
    resampler: _StoredResampler | None = None
    weight: str | None = None
    validation: _StoredValidation = _StoredValidation()
    threshold: _StoredThreshold | None = None


class _StoredObjective(ObjectiveChoice):
    model_config = ConfigDict(extra="ignore")

    reason: str


def implied_objective(request: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored none. Its only losses besides squared error were `gradient_boosting`'s."""
    if not request:
        reason = "The model does not record it, so it is assumed."
        return {"name": "squared", "params": {}, "reason": reason}
    params = request.get("params", {}) if request.get("algorithm") == "gradient_boosting" else {}
    name = params.get("loss", "squared").removesuffix("_error")
    level = {"level": params["alpha"]} if name == "quantile" else {}
    return {"name": name, "params": level, "reason": "It follows from the model's request."}


def _objective_of(manifest: _Manifest) -> dict[str, Any] | None:
    if manifest.target.task != "regression":
        return None
    stored = manifest.objective or implied_objective(manifest.request)
    objective = _StoredObjective.model_validate(stored)
    require(objective.name != "auto", "its objective is not settled")
    return objective.model_dump()


def _read_manifest(text: bytes) -> _Manifest:
    """Parse the manifest, and run every check that needs no arrays."""
    fields = from_json(text, allow_inf_nan=False)
    require(fields.get("format") == "woodlot", "its manifest is not that of a Woodlot model")
    check_version("the model archive", fields["version"], FORMAT_VERSION)
    manifest = _Manifest.model_validate(fields)
    _StoredRequest.model_validate(manifest.request)
    # The parser reads 1e999 as infinity. Serialising the free-form fields again rejects that.
    json.dumps([manifest.request, manifest.target.classes], allow_nan=False)
    _check_inputs(manifest.inputs)
    _check_target(manifest.target)
    if (exposure := manifest.inputs.exposure) is not None:
        require(
            exposure.type == "number" and manifest.target.task == "regression",
            "an exposure must be a number, and needs a regression target",
        )
    require(
        manifest.threshold is None or manifest.target.task == "binary",
        "a threshold needs two classes",
    )
    return manifest


def _check_inputs(schema: Schema) -> None:
    names = {column.name for column in schema.inputs}
    require(schema.columns and len(schema.inputs) == len(names), "its columns lack distinct names")
    for column in schema.inputs:
        require(
            len(set(column.categories)) == len(column.categories)
            and (column.holds_strings or not column.categories)
            and (
                (column.categories and column.type == "category")
                or not (column.ordered or column.matching)
            )
            and not (column.ordered and column.matching == "codes"),
            f"the categories of {column.name!r} are invalid",
        )
        require(column.state is None, f"{column.name!r} has a state outside 'states'")


def _check_target(target: Target) -> None:
    classes, column = target.classes, target.column
    fits_task = {
        "regression": not classes and (column is None or column.type == "number"),
        "binary": len(classes) == 2,
        "multiclass": len(classes) > 2,
    }
    require(
        fits_task[target.task]
        and len(set(classes)) == len(classes)
        and (target.positive_index is not None) == (target.task == "binary"),
        "its classes do not fit its task",
    )
    if column is not None:
        parser = CellParser(column)
        try:
            labels = {parser(label) for label in classes}
        except ValueError:
            labels = set()
        require(
            column.name == target.name and len(labels) == len(classes),
            "its classes do not fit the rules of their column",
        )
