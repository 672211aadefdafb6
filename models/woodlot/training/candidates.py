"""Spells out the candidates that a request asks to have tried."""

import math
import random
from typing import Any

from pydantic import ValidationError

from woodlot.errors import InputError
from woodlot.training.request import MAX_CANDIDATES, Candidate, Search, TrainingRequest

_DEFAULT_TRIALS = {"grid": MAX_CANDIDATES, "random": 20, "halving": 81}
_FIELDS = set(Candidate.model_fields)


def list_candidates(request: TrainingRequest) -> list[tuple[str, Candidate]]:
    """Each with the part of the request that it comes from, by which to name it in a refusal."""
    shared = request.model_dump(include=_FIELDS)
    bases = {
        f"candidates[{position}]": _completed(candidate, shared)
        for position, candidate in enumerate(request.candidates or [])
    } or {"": shared}
    if request.search is None:
        return [(origin, Candidate(**base)) for origin, base in bases.items()]
    points = _points(request.search, request.seed)
    if len(points) * len(bases) > MAX_CANDIDATES:
        raise InputError(
            "too_many_candidates",
            f"{len(points)} trials of each of {len(bases)} candidates are more than the limit of "
            f"{MAX_CANDIDATES}; lower 'search.trials'",
        )
    return [
        (f"search.space of {origin}" if origin else "search.space", _at(point, base))
        for point in points
        for origin, base in bases.items()
    ]


def every_value(request: TrainingRequest) -> list[Candidate]:
    """Candidates that between them hold each value of the search, drawn or not."""
    if request.search is None or request.candidates is not None:
        return []
    space, shared = request.search.space, request.model_dump(include=_FIELDS)
    first = {name: values[0] for name, values in space.items()}
    return [
        _at(first | {name: value}, shared)
        for name, values in space.items()
        for value in values[1:MAX_CANDIDATES]
    ]


def _completed(candidate: Candidate, shared: dict[str, Any]) -> dict[str, Any]:
    """The request's `params` apply only to candidates of the request's algorithm."""
    own = shared | candidate.model_dump(include=candidate.model_fields_set)
    inherited = shared["params"] if own["algorithm"] == shared["algorithm"] else {}
    return own | {"params": inherited | candidate.params}


def _points(search: Search, seed: int) -> list[dict[str, Any]]:
    """In random order unless a grid, so that a search cut short is still a fair sample."""
    size = math.prod(len(values) for values in search.space.values())
    trials = search.trials or _DEFAULT_TRIALS[search.method]
    if search.method == "grid" and size > trials:
        raise InputError(
            "too_many_candidates",
            f"the grid has {size:,} combinations, and the limit is {trials}; list fewer values, "
            "or set 'search.method' to 'random' or 'halving'",
        )
    if search.method == "grid":
        return [_point(search.space, number) for number in range(size)]
    # NumPy's integers cannot count the combinations of a large space.
    draws, numbers = random.Random(seed), dict[int, None]()
    while len(numbers) < min(trials, size):
        numbers[draws.randrange(size)] = None
    return [_point(search.space, number) for number in numbers]


def _point(space: dict[str, list[Any]], number: int) -> dict[str, Any]:
    point = {}
    for name, values in reversed(space.items()):
        number, position = divmod(number, len(values))
        point[name] = values[position]
    return point


def _at(point: dict[str, Any], base: dict[str, Any]) -> Candidate:
    fields = dict(base)
    # Outer parts first, so that `resampler.k_neighbors` can follow `resampler`.
    for path in sorted(point):
        first, *rest = path.replace("__", ".").split(".")
        if first not in ("resampler", "rotation"):
            fields = _with_parameter(fields, [first, *rest], point[path], path)
        elif rest:
            fields[first] = _with_parameter(fields[first], rest, point[path], path)
        else:
            is_name = first == "resampler" and isinstance(point[path], str)
            fields[first] = {"name": point[path]} if is_name else point[path]
    try:
        return Candidate(**fields)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        message = f"search.space: {fields[name]!r} is no value for {name!r}"
        raise InputError("invalid_search", message) from None


def _with_parameter(owner: Any, steps: list[str], value: Any, path: str) -> Any:
    """A copy of a learner's or resampler's description, or of a list of them, with one change."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(owner, list) and step in map(str, range(len(owner))):
        changed = _with_parameter(owner[int(step)], rest, value, path)
        return [*owner[: int(step)], changed, *owner[int(step) + 1 :]]
    if not isinstance(owner, dict) or not isinstance(params := owner.get("params") or {}, dict):
        message = f"search.space: {path!r} reaches into a part that the request does not give"
        raise InputError("invalid_search", message)
    return owner | {"params": params | {step: _with_parameter(params.get(step), rest, value, path)}}
