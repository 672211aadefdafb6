"""Tells a model file's kind by its content, and reads it or says what to send instead."""

import codecs
import gzip
import io
import re
import zlib
from typing import IO, Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from woodlot.base.errors import InputError
from woodlot.base.limits import DEFAULT_LIMITS, MEGABYTE, Limits
from woodlot.base.warnings import WarningItem
from woodlot.model import archive
from woodlot.model.importing import ubjson
from woodlot.model.importing.lightgbm import read_lightgbm
from woodlot.model.importing.options import ImportOptions, invalid_option
from woodlot.model.importing.source import SourceModel, to_trained
from woodlot.model.importing.xgboost import read_xgboost
from woodlot.model.trained import TrainedModel

_HOW_TO_SAVE = (
    "save the model with LightGBM's `booster_.save_model('model.txt')`, XGBoost's "
    "`save_model('model.json')`, or `woodlot.save`"
)
_PICKLE = "a pickle or a joblib file, which is never opened because it can run any code"
_DUMP = "a `dump_model` dump, which is for reading and lacks parts of the model"
_CATBOOST = "a CatBoost model, and only LightGBM's and XGBoost's are read"
_OPENINGS = {
    rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n": _PICKLE,
    # These are joblib's compressors: zlib, bz2, xz, lzma, lz4 and its own.
    rb"x[\x01^\x9c\xda]|BZh|\xfd7zXZ|]\0\0|\x04\"M|ZF": _PICKLE,
    rb"CBM1": _CATBOOST,
    rb"booster\[0\]|0:(\[|leaf=)|\[\s*\{\s*\"nodeid\"": _DUMP,
    rb"binf|CONFIG-offset|.{136}.\0{7}(reg|binary|multi|count|rank|survival):": (
        "in XGBoost's old binary format, so load it in a release from 1.0 to 3.0"
    ),
}
_LIGHTGBM = re.compile(rb"\s*tree\s*\n")
_UBJSON = re.compile(rb"\{[iUIlL]")
_JSON = re.compile(rb"\s*\{")
_HEAD_BYTES = 512
_ALWAYS_UNPACKED_MB = 32
_MAX_PACKING_RATIO = 100
"""A model's numbers pack to about a quarter, and a run of one byte to a thousandth."""


def is_archive(head: bytes) -> bool:
    return head.startswith(b"PK")


def is_gzipped(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b")


def read_model(
    file: IO[bytes], options: ImportOptions, limits: Limits = DEFAULT_LIMITS
) -> tuple[TrainedModel, list[WarningItem]]:
    """Load a model from a seekable file. Raises `InputError` for any file that cannot be used."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if is_archive(head):
        if given := options.given:
            problem = "is for LightGBM's and XGBoost's files; a Woodlot archive holds its own"
            raise invalid_option(given[0], problem)
        return archive.from_file(file, limits), []
    return _read_other(file, is_gzipped(head), options, limits)


def _read_other(
    file: IO[bytes], is_packed: bool, options: ImportOptions, limits: Limits
) -> tuple[TrainedModel, list[WarningItem]]:
    try:
        data = _read_all(file, is_packed, limits)
        # Damaged numbers may overflow before validation rejects them.
        with np.errstate(all="ignore"):
            return to_trained(_parse(data, options, limits), options)
    except InputError as error:
        # The checks that every loaded model passes speak of an archive.
        _, is_from_check, problem = error.message.partition("the model archive is damaged: ")
        if not is_from_check:
            raise
    except KeyError as error:
        problem = f"it lacks {error!s:.60}"
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        problem = str(error)
    except (TypeError, AttributeError, IndexError, ArithmeticError):
        problem = "a field has the wrong type or size"
    message = f"the model file is damaged: {problem:.200}; use it whole, as `save_model` wrote it"
    raise InputError("damaged_model", message)


def _read_all(file: IO[bytes], is_packed: bool, limits: Limits) -> bytes:
    """Even without limits, a small gzipped file must not unpack until memory runs out."""
    max_bytes = max(_ALWAYS_UNPACKED_MB * MEGABYTE, _MAX_PACKING_RATIO * file.seek(0, io.SEEK_END))
    file.seek(0)
    source, data = gzip.GzipFile(fileobj=file) if is_packed else file, bytearray()
    while chunk := source.read(MEGABYTE):
        data += chunk
        limits.check_json_size(len(data), "the model file")
        if len(data) > max_bytes:
            raise InputError(
                "too_large",
                f"the gzipped model file unpacks to over {_ALWAYS_UNPACKED_MB} MB, and to over "
                f"{_MAX_PACKING_RATIO} times its size; if it is a model, unpack it first",
            )
    return bytes(data)


def _parse(data: bytes, options: ImportOptions, limits: Limits) -> SourceModel:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if _LIGHTGBM.match(data):
        return read_lightgbm(data.decode(), options, limits)
    if _UBJSON.match(data):
        return read_xgboost(_model_in(ubjson.decode(data)), options, limits)
    if _JSON.match(data):
        return read_xgboost(_model_in(from_json(data)), options, limits)
    if is_archive(data):
        raise InputError("damaged_model", "the model archive is gzipped; unpack it first")
    for opening, kind in _OPENINGS.items():
        if re.match(opening, data[:_HEAD_BYTES], re.DOTALL):
            raise _refusal(kind)
    raise _unknown_file()


def _model_in(document: dict[str, Any]) -> dict[str, Any]:
    if "tree_info" in document:
        raise _refusal(_DUMP)
    if "oblivious_trees" in document or "features_info" in document:
        raise _refusal(_CATBOOST)
    if "learner" not in document:
        raise _unknown_file()
    if "learner_train_param" in document["learner"]:
        raise _refusal("XGBoost's `save_config`, which holds no trees")
    return document


def _refusal(kind: str) -> InputError:
    return InputError("unsupported_model", f"the file is {kind}; {_HOW_TO_SAVE}")


def _unknown_file() -> InputError:
    message = "the file is not a Woodlot model archive, nor a LightGBM or XGBoost model"
    return InputError("damaged_model", f"{message}; {_HOW_TO_SAVE}")
