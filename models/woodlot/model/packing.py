"""Turns a model's parts into JSON and a list of arrays, and back.

A part is stored as its kind and its dataclass fields, and only registered kinds can be rebuilt. A
field may hold an array, another part, a bool, int, float, str or `Literal`, or a tuple of one of
these. Its type may end in `| None`.
"""

import dataclasses
import math
import zipfile
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from woodlot.base.arrays import Array
from woodlot.explain.effects import PartialDependence
from woodlot.explain.importances import PermutationImportances
from woodlot.monitoring.histograms import Histograms
from woodlot.monitoring.reference import Reference
from woodlot.predictor import Predictor, require
from woodlot.text.model import TextModel, Vocabulary
from woodlot.transforms import pca  # noqa: F401  (It registers a kind that no learner imports.)
from woodlot.transforms.calibration import Calibrator
from woodlot.transforms.conformal import Conformal, ErrorScale, NestedIntervals
from woodlot.trees.format import NODE, Trees

_ARRAY_TYPES = (NODE, *map(np.dtype, ["<f8", "<f4", "<i8", "<i4", "?"]))
_MAX_NESTING = 40


def _kinds() -> dict[str, type]:
    """Every class that can be stored, by its `kind`."""
    parts = {"trees": Trees, "permutation": PermutationImportances, "dependence": PartialDependence}
    intervals = {"conformal": Conformal, "error_scale": ErrorScale, "nested": NestedIntervals}
    text = {"text": TextModel, "vocabulary": Vocabulary}
    drift = {"reference": Reference, "histograms": Histograms}
    return {**parts, **intervals, **text, **drift, **Predictor.kinds}


def _stored_name(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("stored_as", field.name))


def pack(value: Any, arrays: list[Array]) -> Any:
    """`value` as JSON. Each array is appended to `arrays`, and replaced by its file name."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, tuple):
        return [pack(item, arrays) for item in value]
    if dataclasses.is_dataclass(value):
        fields = {
            _stored_name(field): pack(getattr(value, field.name), arrays)
            for field in dataclasses.fields(value)
        }
        names = {kind: name for name, kind in _kinds().items()}
        return {"kind": names[type(value)], **fields}
    return value


class Unpacker:
    """Reverses `pack`, and trusts nothing that it reads."""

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
            is_required = field.default is field.default_factory is dataclasses.MISSING
            if name in stored or is_required:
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
