"""Spells out the candidates that a request asks to have tried."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.training.request import Candidate, Search, TrainingRequest

_DEFAULT_TRIALS = {"random": 20, "halving": 81}
_FIELDS = set(Candidate.model_fields)
_MOST_COMBINATIONS = 10_000
"""To look through for different ones, since nearly all of a vast space could be equal."""
_SAMPLE_INSTEAD = "list fewer values, or set 'search.method' to 'random' or 'halving'"


_MOST_CHARACTERS = 8 << 20


class TextBudget:
    """Bounds the work of writing candidates out, in which a short request multiplies."""

    def __init__(self) -> None:
        self._characters = 0

    def write_out(self, candidate: Candidate) -> str:
        text = repr(candidate)
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            raise InputError(
                "too_many_candidates",
                f"written out in full, the candidates pass the limit of {_MOST_CHARACTERS >> 20} "
                "MB; list fewer or shorter values",
            )
        return text


class _NullPartError(Exception):
    """A setting is about a resampler or a nested learner that is not there."""


def list_candidates(request: TrainingRequest, limits: Limits) -> list[tuple[str, Candidate]]:
    """Each with the part of the request that it comes from, by which to name it in a refusal."""
    if (n_listed := len(request.candidates or [])) > limits.max_candidates:
        raise _too_many(f"{n_listed:,} candidates", limits, "list fewer")
    shared = request.model_dump(include=_FIELDS)
    bases = {
        f"candidates[{position}]": _completed(candidate, shared)
        for position, candidate in enumerate(request.candidates or [])
    } or {"": shared}
    if request.search is None:
        return [(origin, Candidate(**base)) for origin, base in bases.items()]
    _check_reach(request.search, list(bases.values()))
    return _searched(request.search, bases, request.seed, limits)


def every_value(request: TrainingRequest, limits: Limits) -> Iterator[Candidate]:
    """Candidates that between them hold each value of the search, drawn or not."""
    if request.search is None or request.candidates is not None:
        return
    fullest, shared = _fullest_point(request.search), request.model_dump(include=_FIELDS)
    for name, values in request.search.space.items():
        for value in values[: limits.max_candidates]:
            yield _at(fullest | {name: value}, shared)


def _completed(candidate: Candidate, shared: dict[str, Any]) -> dict[str, Any]:
    """The request's `params` apply only to candidates of the request's algorithm."""
    own = shared | candidate.model_dump(include=candidate.model_fields_set)
    inherited = shared["params"] if own["algorithm"] == shared["algorithm"] else {}
    return own | {"params": inherited | candidate.params}


def _fullest_point(search: Search) -> dict[str, Any]:
    """A combination in which no part is null that need not be."""
    return {
        name: next((value for value in values if value is not None), None)
        for name, values in search.space.items()
    }


def _check_reach(search: Search, bases: list[dict[str, Any]]) -> None:
    """Refuse a setting that every combination would skip."""
    point = _fullest_point(search)
    if skipped := set.intersection(*(_applied(point, base)[1] for base in bases)):
        raise _out_of_reach(min(skipped))


def _searched(
    search: Search, bases: dict[str, dict[str, Any]], seed: int, limits: Limits
) -> list[tuple[str, Candidate]]:
    """Combinations that come to the same candidates are one trial."""
    size = math.prod(len(values) for values in search.space.values())
    trials = search.trials or _DEFAULT_TRIALS.get(search.method, size)
    most, budget = _MOST_COMBINATIONS // len(bases), TextBudget()
    if search.method == "grid" and size > most:
        raise _too_many(f"the grid's {size:,} combinations", limits, _SAMPLE_INSTEAD)
    found: dict[str, tuple[str, Candidate]] = {}
    n_trials = 0
    for number in itertools.islice(_numbers(search, size, seed), most):
        point, n_before = _point(search.space, number), len(found)
        for origin, base in bases.items():
            candidate = _at(point, base)
            source = f"search.space of {origin}" if origin else "search.space"
            found.setdefault(budget.write_out(candidate), (source, candidate))
        n_trials += len(found) > n_before
        if n_trials > trials:
            message = f"the grid has {size:,} combinations, and the limit is {trials}"
            raise InputError("too_many_candidates", f"{message}; {_SAMPLE_INSTEAD}")
        if len(found) > limits.max_candidates:
            what = f"the trials of {len(bases)} candidates" if len(bases) > 1 else "the trials"
            if search.method == "grid":
                raise _too_many(f"{what} over {size:,} combinations", limits, _SAMPLE_INSTEAD)
            raise _too_many(what, limits, "lower 'search.trials'")
        if n_trials == trials and search.method != "grid":
            break
    return list(found.values())


def _numbers(search: Search, size: int, seed: int) -> Iterator[int]:
    """In random order unless a grid, so that a search cut short is still a fair sample."""
    if search.method == "grid":
        yield from range(size)
        return
    # NumPy's integers cannot count the combinations of a large space.
    draws, drawn = random.Random(seed), set[int]()
    while len(drawn) < size:
        if (number := draws.randrange(size)) not in drawn:
            drawn.add(number)
            yield number


def _point(space: dict[str, list[Any]], number: int) -> dict[str, Any]:
    point = {}
    for name, values in reversed(space.items()):
        number, position = divmod(number, len(values))
        point[name] = values[position]
    return point


def _applied(point: dict[str, Any], base: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """A candidate's fields at a point, and the settings skipped because their part is null."""
    fields, skipped = dict(base), set()
    # Outer parts first, so that `resampler.k_neighbors` can follow `resampler`.
    for path in sorted(point):
        first, *rest = path.replace("__", ".").split(".")
        try:
            if first not in ("resampler", "rotation"):
                fields = _with_parameter(fields, [first, *rest], point[path], path)
            elif rest:
                fields[first] = _with_parameter(fields[first], rest, point[path], path)
            else:
                is_name = first == "resampler" and isinstance(point[path], str)
                fields[first] = {"name": point[path]} if is_name else point[path]
        except _NullPartError:
            skipped.add(path)
    return fields, skipped


def _at(point: dict[str, Any], base: dict[str, Any]) -> Candidate:
    fields, _ = _applied(point, base)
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
    if owner is None:
        raise _NullPartError
    step, *rest = steps
    if isinstance(owner, list) and step in map(str, range(len(owner))):
        changed = _with_parameter(owner[int(step)], rest, value, path)
        return [*owner[: int(step)], changed, *owner[int(step) + 1 :]]
    if not isinstance(owner, dict) or not isinstance(params := owner.get("params") or {}, dict):
        raise _out_of_reach(path)
    return owner | {"params": params | {step: _with_parameter(params.get(step), rest, value, path)}}


def _out_of_reach(path: str) -> InputError:
    message = f"search.space: {path!r} reaches into a part that the request does not give"
    return InputError("invalid_search", message)


def _too_many(what: str, limits: Limits, remedy: str) -> InputError:
    message = f"{what} are more than {limits.describe('max_candidates')}; {remedy}"
    return InputError("too_many_candidates", message)
