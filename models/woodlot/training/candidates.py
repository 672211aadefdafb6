"""Expands a request's `candidates` and `search` into a list of complete candidates.

A base is a listed candidate, or the request itself if it lists none. A combination has one value
for each parameter of the search. Each combination is applied to each base.
"""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import ValidationError

from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.limits import Limits
from woodlot.training.builders import LEAF_SIZES, with_min_leaf_weight
from woodlot.training.request import Candidate, Search, TrainingRequest

_DEFAULT_TRIALS = {"random": 20, "halving": 81}
_FIELDS = set(Candidate.model_fields)
_MAX_COMBINATIONS = 10_000
"""Bounds the scan for distinct candidates, since most of a huge space could give equal ones."""
_GRID_REMEDY = "list fewer values, or set 'search.method' to 'random' or 'halving'"
_MAX_CHARACTERS = 8 << 20
_LEAF_RELATIVE_VARIANCE = 1 / 25
"""The noise allowed in a leaf's rate, relative to the mean rate. For counts it is 25 events."""
_MAX_LEAF_FRACTION = 0.05
"""Even with very few events, a tree can still separate the strongest effects."""


def list_candidates(request: TrainingRequest, limits: Limits) -> list[tuple[str, Candidate]]:
    """Each candidate with its origin, a path such as "candidates[1]" for error messages."""
    if (n_listed := len(request.candidates or [])) > limits.max_candidates:
        raise _too_many(f"{n_listed:,} candidates", limits, "list fewer")
    shared = request.model_dump(include=_FIELDS)
    bases = {
        f"candidates[{position}]": _with_inherited_fields(candidate, shared)
        for position, candidate in enumerate(request.candidates or [])
    } or {"": shared}
    if request.search is None:
        return [(origin, Candidate(**base)) for origin, base in bases.items()]
    _check_paths(request.search, list(bases.values()))
    return _search_candidates(request.search, bases, request.seed, limits)


def candidates_for_rows(
    request: TrainingRequest, data: TrainingSet, limits: Limits, *, with_search: bool = True
) -> list[tuple[str, Candidate]]:
    """The request's candidates, with the defaults that depend on the rows.

    A fully grown tree would turn one claim in a few days into a huge rate, and predict 0 for most
    other rows. So with an exposure, a leaf must hold enough of it to estimate a rate.
    """
    listed = request if with_search else request.model_copy(update={"search": None})
    candidates = list_candidates(listed, limits)
    paths = request.search.space if request.search else {}
    if data.exposures is None or any(path.endswith(LEAF_SIZES) for path in paths):
        return candidates
    fraction = _min_leaf_fraction(data.as_rates())
    for _, each in candidates:
        each.params = with_min_leaf_weight(each.algorithm, each.params, fraction)
    return candidates


def every_value(request: TrainingRequest, limits: Limits) -> Iterator[Candidate]:
    """One candidate for each value in the search space, whether or not the search draws it."""
    if request.search is None or request.candidates is not None:
        return
    non_null, shared = _first_non_null(request.search), request.model_dump(include=_FIELDS)
    for name, values in request.search.space.items():
        for value in values[: limits.max_candidates]:
            yield _candidate_for(non_null | {name: value}, shared)


class SizeLimit:
    """Limits the total size of the candidates, since a short request can expand enormously."""

    def __init__(self) -> None:
        self._characters = 0

    def add(self, candidate: Candidate) -> str:
        """Count the candidate's text against the limit, and return that text."""
        text = repr(candidate)
        self._characters += len(text)
        if self._characters > _MAX_CHARACTERS:
            raise InputError(
                "too_many_candidates",
                f"written out in full, the candidates exceed the limit of "
                f"{_MAX_CHARACTERS >> 20} MB; list fewer or shorter values",
            )
        return text


class _NullOwnerError(Exception):
    """A searched parameter belongs to a resampler or nested learner that is null."""


def _with_inherited_fields(candidate: Candidate, shared: dict[str, Any]) -> dict[str, Any]:
    """The request's `params` apply only to candidates of the request's algorithm."""
    own = shared | candidate.model_dump(include=candidate.model_fields_set)
    inherited = shared["params"] if own["algorithm"] == shared["algorithm"] else {}
    return own | {"params": inherited | candidate.params}


def _first_non_null(search: Search) -> dict[str, Any]:
    """The combination of each parameter's first value that is not null."""
    return {
        name: next((value for value in values if value is not None), None)
        for name, values in search.space.items()
    }


def _check_paths(search: Search, bases: list[dict[str, Any]]) -> None:
    """Reject a searched parameter that every combination would skip."""
    combination = _first_non_null(search)
    if skipped := set.intersection(*(_apply(combination, base)[1] for base in bases)):
        raise _invalid_path(min(skipped))


def _search_candidates(
    search: Search, bases: dict[str, dict[str, Any]], seed: int, limits: Limits
) -> list[tuple[str, Candidate]]:
    """The candidates of a search. Combinations that give equal candidates count as one trial."""
    size = math.prod(len(values) for values in search.space.values())
    trials = search.trials or _DEFAULT_TRIALS.get(search.method, size)
    max_combinations, size_limit = _MAX_COMBINATIONS // len(bases), SizeLimit()
    if search.method == "grid" and size > max_combinations:
        raise _too_many(f"the grid's {size:,} combinations", limits, _GRID_REMEDY)
    found: dict[str, tuple[str, Candidate]] = {}
    n_trials = 0
    for index in itertools.islice(_indices(search, size, seed), max_combinations):
        combination, n_before = _combination(search.space, index), len(found)
        for origin, base in bases.items():
            candidate = _candidate_for(combination, base)
            source = f"search.space of {origin}" if origin else "search.space"
            found.setdefault(size_limit.add(candidate), (source, candidate))
        n_trials += len(found) > n_before
        if n_trials > trials:
            message = f"the grid has {size:,} combinations, and the limit is {trials}"
            raise InputError("too_many_candidates", f"{message}; {_GRID_REMEDY}")
        if len(found) > limits.max_candidates:
            what = f"the trials of {len(bases)} candidates" if len(bases) > 1 else "the trials"
            if search.method == "grid":
                raise _too_many(f"{what} over {size:,} combinations", limits, _GRID_REMEDY)
            raise _too_many(what, limits, "lower 'search.trials'")
        if n_trials == trials and search.method != "grid":
            break
    return list(found.values())


def _indices(search: Search, size: int, seed: int) -> Iterator[int]:
    """Indices of combinations. Except in a grid they are shuffled, so any prefix is a sample."""
    if search.method == "grid":
        yield from range(size)
        return
    # The size of a large space overflows NumPy's integers.
    draws, drawn = random.Random(seed), set[int]()
    while len(drawn) < size:
        if (index := draws.randrange(size)) not in drawn:
            drawn.add(index)
            yield index


def _combination(space: dict[str, list[Any]], index: int) -> dict[str, Any]:
    combination = {}
    for name, values in reversed(space.items()):
        index, position = divmod(index, len(values))
        combination[name] = values[position]
    return combination


def _apply(combination: dict[str, Any], base: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """The base's fields with a combination applied, and the paths skipped for a null owner."""
    fields, skipped = dict(base), set()
    # Sorting sets `resampler` before `resampler.k_neighbors`.
    for path in sorted(combination):
        first, *rest = path.replace("__", ".").split(".")
        try:
            if first not in ("objective", "resampler", "rotation"):
                fields = _with_parameter(fields, [first, *rest], combination[path], path)
            elif rest:
                fields[first] = _with_parameter(fields[first], rest, combination[path], path)
            else:
                is_name = first != "rotation" and isinstance(combination[path], str)
                fields[first] = {"name": combination[path]} if is_name else combination[path]
        except _NullOwnerError:
            skipped.add(path)
    return fields, skipped


def _candidate_for(combination: dict[str, Any], base: dict[str, Any]) -> Candidate:
    fields, _ = _apply(combination, base)
    try:
        return Candidate(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        message = f"search.space: {fields[name]!r} is not a valid value for {name!r}"
        if cause := problem.get("ctx", {}).get("error"):
            message += f": {cause}"
        raise InputError("invalid_search", message) from None


def _with_parameter(owner: Any, steps: list[str], value: Any, path: str) -> Any:
    """Copy the JSON of a part with `params`, or of a list of them, with `value` set at `steps`."""
    if not steps:
        return value
    if owner is None:
        raise _NullOwnerError
    step, *rest = steps
    if isinstance(owner, list) and step in map(str, range(len(owner))):
        changed = _with_parameter(owner[int(step)], rest, value, path)
        return [*owner[: int(step)], changed, *owner[int(step) + 1 :]]
    if not isinstance(owner, dict) or not isinstance(params := owner.get("params") or {}, dict):
        raise _invalid_path(path)
    return owner | {"params": params | {step: _with_parameter(params.get(step), rest, value, path)}}


def _invalid_path(path: str) -> InputError:
    message = f"search.space: {path!r} reaches into a part that the request does not give"
    return InputError("invalid_search", message)


def _too_many(what: str, limits: Limits, remedy: str) -> InputError:
    message = f"{what} are more than {limits.describe('max_candidates')}; {remedy}"
    return InputError("too_many_candidates", message)


def _min_leaf_fraction(rates: TrainingSet) -> float:
    """The fraction of the exposure at which a leaf's rate has `_LEAF_RELATIVE_VARIANCE`."""
    with np.errstate(all="ignore"):
        scaled = rates.targets / np.average(np.abs(rates.targets), weights=rates.weights)
        variance = np.cov(scaled, aweights=rates.weights, ddof=0)
    fraction = np.nan_to_num(variance) / (_LEAF_RELATIVE_VARIANCE * rates.n_rows)
    return float(f"{min(fraction, _MAX_LEAF_FRACTION):.2g}")
