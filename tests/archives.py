"""Unpacks model archives, corrupts them at random, and packs them again."""

import io
import json
import zipfile

import numpy as np

_ODD_VALUES = [
    *(None, True, 0, 1, -1, 2, 10**30, 0.0, 0.5, -1.0, 1e308, 5e-324, "", "\0", "x" * 300, [], {}),
    *([[]], [None], ["a", "a"], [1, "1"], {"array": "1.npy"}, {"method": "group", "column": 1}),
    *("number", "boolean", "category", "datetime", "time", "text", ",", "binary", "regression"),
    *("identity", "logistic", "softmax", "vote", "sigmoid", "curve", "trees"),
]
_ODD_FLOATS = [np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 1e200, 5e-324, 0.0, -1.0, 0.5, 13.0]
_ODD_INTEGERS = [-2, -1, 0, 1, 2, 3, 61, 64, 2**31 - 1, -(2**31)]


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return buffer.getvalue()


def with_manifest(data, change):
    members = members_of(data)
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    return zipped(members | {"manifest.json": json.dumps(manifest)})


def with_array(data, name, array):
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=True)
    return zipped(members_of(data) | {name: buffer.getvalue()})


def damage_bytes(data, random):
    """Overwrite a few bytes, either of the zip file or of a member with a valid checksum."""

    def changed(content):
        start = random.randrange(len(content))
        length = random.choice([1, 1, 1, 4, 8])
        return content[:start] + random.randbytes(length) + content[start + length :]

    if random.random() < 0.3:
        return changed(data)
    members = members_of(data)
    name = random.choice(list(members))
    return zipped(members | {name: changed(members[name])})


def damage_manifest(data, random):
    """Delete or replace one value of the manifest."""

    def locations(owner):
        for key in list(owner) if isinstance(owner, dict) else range(len(owner)):
            yield owner, key
            if isinstance(owner[key], dict | list):
                yield from locations(owner[key])

    def change(manifest):
        part = manifest[random.choice(["schema", "target", "request", "predictor"])]
        everywhere = list(locations(manifest))
        owner, key = random.choice(
            list(locations(part)) if random.random() < 0.8 and part else everywhere
        )
        same_type = [value for value in _ODD_VALUES if type(value) is type(owner[key])]
        elsewhere, other_key = random.choice(everywhere)
        moved = json.loads(json.dumps(elsewhere[other_key]))
        owner[key] = random.choice(random.choice([same_type or [False], _ODD_VALUES, [moved]]))
        if random.random() < 0.1:
            del owner[key]

    return with_manifest(data, change)


def damage_array(data, random):
    """Change an array's shape or type, one of its numbers, or all of them."""
    members = members_of(data)
    name = random.choice([name for name in members if name.endswith(".npy")])
    array = np.load(io.BytesIO(members[name]))
    numbers = array[random.choice(array.dtype.names)] if array.dtype.names else array
    if numbers.size == 0 or random.random() < 0.2:
        forms = [array[:0], array[1:], array[::-1], array[None], array.T, numbers.astype(">f8")]
        return with_array(data, name, random.choice(forms))
    value = random.choice(_ODD_FLOATS if numbers.dtype.kind == "f" else _ODD_INTEGERS)
    numbers.flat[random.choice([slice(None), random.randrange(numbers.size)])] = value
    return with_array(data, name, array)
