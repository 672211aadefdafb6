"""The model archive: an uncompressed zip file of one JSON manifest and plain NumPy arrays.

An archive holds no code and no pickle. `manifest.py` declares the manifest's fields, and
`packing.py` stores the predictor and the other parts that hold arrays. Kernels do not check bounds,
so loading validates the whole model.

Every released archive must stay readable. So a stored name never changes, and a new field needs a
default that preserves old models' predictions. Readers ignore unknown fields, so a new field that
changes predictions must also raise `FORMAT_VERSION`.
"""

import io
import json
import zipfile
from typing import IO

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, Limits
from woodlot.explain.effects import PartialDependence
from woodlot.explain.importances import PermutationImportances
from woodlot.model.manifest import Manifest, read_manifest
from woodlot.model.packing import Unpacker, pack
from woodlot.model.trained import TrainedModel
from woodlot.monitoring.reference import Reference
from woodlot.predictor import Predictor, require
from woodlot.schema import Schema
from woodlot.schema.encoders import StatefulEncoder, encoder_for
from woodlot.transforms.conformal import Conformal

_MANIFEST = "manifest.json"


def to_bytes(model: TrainedModel) -> bytes:
    """Serialise a model. Equal models give equal bytes."""
    arrays: list[Array] = []
    manifest = Manifest(
        schema=model.schema,
        target=model.target,
        threshold=model.threshold,
        cost_sensitive=model.cost_sensitive,
        request=model.request,
        choices=model.choices,
        objective=model.objective,
        predictor=pack(model.predictor, arrays),
        permutation=pack(model.permutation, arrays),
        background=pack(model.background, arrays),
        training_hashes=pack(model.training_hashes, arrays),
        dependence=pack(model.dependence, arrays),
        conformal=pack(model.conformal, arrays),
        reference=pack(model.reference, arrays),
        states={
            column.name: pack(column.state, arrays)
            for column in model.schema.columns
            if column.state is not None
        },
    )
    return _zipped(manifest.to_json(), arrays)


def reference_to_bytes(reference: Reference) -> bytes:
    """A reference alone, so that it can be read without loading its model."""
    arrays: list[Array] = []
    return _zipped(json.dumps(pack(reference, arrays)), arrays)


def reference_from_bytes(data: bytes) -> Reference:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        stored = from_json(archive.read(_MANIFEST))
        reference: Reference = Unpacker(archive).unpack(stored, Reference)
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
    manifest, unpacker = read_manifest(archive.read(_MANIFEST)), Unpacker(archive)
    model = TrainedModel(
        schema=_fitted_schema(manifest, unpacker),
        target=manifest.target,
        predictor=unpacker.unpack(manifest.predictor, Predictor),
        threshold=manifest.threshold,
        cost_sensitive=manifest.cost_sensitive,
        request=manifest.request,
        choices=manifest.choices,
        objective=manifest.checked_objective(),
        permutation=unpacker.unpack(manifest.permutation, PermutationImportances | None),
        background=unpacker.unpack(manifest.background, Floats | None),
        training_hashes=unpacker.unpack(manifest.training_hashes, Integers | None),
        dependence=unpacker.unpack(manifest.dependence, PartialDependence | None),
        conformal=unpacker.unpack(manifest.conformal, Conformal | None),
        reference=unpacker.unpack(manifest.reference, Reference | None),
    )
    model.check()
    return model


def _fitted_schema(manifest: Manifest, unpacker: Unpacker) -> Schema:
    states = {}
    for index, column in enumerate(manifest.inputs.columns):
        if isinstance(encoder := encoder_for(column), StatefulEncoder):
            require(column.name in manifest.states, f"nothing was learnt for {column.name!r:.60}")
            states[index] = unpacker.unpack(manifest.states[column.name], encoder.state_type)
            encoder.check_state(states[index])
    return manifest.inputs.with_states(states)
