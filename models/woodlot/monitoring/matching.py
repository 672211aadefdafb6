"""Matches a table of outcomes to the logged keys, which a spreadsheet may have rewritten."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Bools, Integers
from woodlot.base.warnings import warn
from woodlot.monitoring.join import UNLABELLED, join_outcomes
from woodlot.monitoring.keys import NO_KEY, hash_keys
from woodlot.monitoring.outcomes import Outcomes
from woodlot.schema import Column
from woodlot.schema.cells import quote
from woodlot.schema.columns import CellParser
from woodlot.schema.datetimes import has_ambiguous_order, orders_proven
from woodlot.schema.parsing import convert_readable

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")


@dataclass(frozen=True, eq=False)
class Matching:
    outcomes: Outcomes
    n_matched: int
    n_unmatched: int
    """Like `n_matched`, it counts distinct keys."""
    is_matched: Bools


def match_outcomes(
    outcomes: Outcomes, key: str, logged: Integers, latest: str | None, day_first: bool | None
) -> Matching:
    """`logged` has the hashes of the logged keys, and `latest` the text of the last one."""
    matching = _match(outcomes, logged)
    if latest is None:
        return matching
    if matching.n_unmatched and _ISO_DATE.fullmatch(latest):
        keys = _hash_as_dates(matching, key, day_first)
        matching = _match(replace(outcomes, keys=keys), logged)
    if not matching.n_unmatched:
        return matching
    first = int(matching.is_matched.argmin())
    message = (
        f"row {outcomes.rows[first] + 1}, column {key!r}: no prediction was logged with "
        f"{quote(outcomes.key_texts[first].as_py())}; unless it is still to come, check that the "
        f"keys are written like the latest logged one, {quote(latest)}"
    )
    warnings = [*outcomes.warnings, warn("unmatched_keys", message, key)]
    return replace(matching, outcomes=replace(matching.outcomes, warnings=warnings))


def _match(outcomes: Outcomes, logged: Integers) -> Matching:
    # Which keys match does not depend on any times.
    arrivals, times = np.zeros(len(outcomes.keys), np.int64), np.zeros(len(logged), np.int64)
    found, n_matched, n_unmatched = join_outcomes(outcomes.keys, arrivals, logged, times)
    is_matched = np.ones(len(outcomes.keys), bool)
    if n_unmatched:
        is_matched = np.isin(outcomes.keys, logged[found != UNLABELLED])
    return Matching(outcomes, n_matched, n_unmatched, is_matched)


def _hash_as_dates(matching: Matching, key: str, day_first: bool | None) -> Integers:
    """The hashes, with each unmatched key that is a date in any format taken as that date."""
    outcomes, unmatched = matching.outcomes, np.flatnonzero(~matching.is_matched)
    texts = outcomes.key_texts.take(unmatched).cast(pa.string())
    if day_first is None and len(proven := orders_proven(texts.to_pylist())) == 1:
        day_first = proven.pop()
    column = Column(name=key, type="datetime", day_first=day_first, serial_dates=True, zone="none")
    dates, is_unreadable = convert_readable(texts, column)
    if day_first is None:
        rows = outcomes.rows[unmatched[is_unreadable]].tolist()
        for row, text in zip(rows, texts.filter(is_unreadable).to_pylist(), strict=True):
            if has_ambiguous_order(text):
                raise CellParser(column).error_for(text, row)
    hashes, keys = hash_keys(dates), outcomes.keys.copy()
    keys[unmatched] = np.where(hashes == NO_KEY, keys[unmatched], hashes)
    return keys
