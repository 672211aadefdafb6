"""Keeps outcomes that are sent again from labelling the predictions that were made meanwhile.

One row cannot show whether it repeats an old outcome, or is a new one with the same value. A whole
table can, because among real new outcomes some differ from the old.
"""

from dataclasses import replace

import numpy as np

from woodlot.base.arrays import Floats
from woodlot.base.warnings import warn
from woodlot.monitoring.join import UNLABELLED, join_outcomes
from woodlot.monitoring.outcomes import Outcomes
from woodlot.schema import Target
from woodlot.schema.cells import counted
from woodlot_service.backend import Backend
from woodlot_service.monitors.joined import JoinedLog, concatenate_parts
from woodlot_service.monitors.log import END_OF_TIME, Log

_MIN_UNCOMMON = 10
"""With fewer outcomes outside the commonest value, all of them may repeat by chance."""


def without_resent(
    backend: Backend, log: Log, outcomes: Outcomes, target: Target, resent: bool | None
) -> Outcomes:
    """Leave out the keys that were scored again, and whose outcome is the one that they had.

    Unless `resent` says otherwise, that is done only if all such keys have their old outcome.
    """
    if resent is False or not log.outcomes or not (resent or _is_varied(outcomes.values)):
        return outcomes
    joined, keys = JoinedLog(backend, log), concatenate_parts(log.predictions, log.keys)
    labelled = np.flatnonzero(joined.outcome_of_row != UNLABELLED)
    # For each prediction, the outcome that it would get, and would if no unlabelled one followed.
    arrivals = np.full(len(outcomes.keys), END_OF_TIME)
    of_latest, of_labelled = (
        join_outcomes(outcomes.keys, arrivals, keys[rows], joined.times[rows]).outcome_of_row
        for rows in (np.arange(len(keys)), labelled)
    )
    was_scored_again = (of_labelled != UNLABELLED) & (of_latest[labelled] == UNLABELLED)
    sent = of_labelled[was_scored_again]
    is_same = outcomes.values[sent] == joined.actual(labelled[was_scored_again], target)
    if resent is None:
        if not (is_same.all() and _is_varied(outcomes.values[sent])):
            return outcomes
        message = (
            f"{counted(len(sent), 'key')} had an outcome and then a newer prediction, and every "
            "one has the same outcome again, so they were taken for old outcomes and left out; if "
            "they are those of the newer predictions, send the table with `resent` set to false"
        )
        outcomes = replace(
            outcomes, warnings=[*outcomes.warnings, warn("resent_outcomes", message)]
        )
    return outcomes.filter(~np.isin(outcomes.keys, outcomes.keys[sent[is_same]]))


def _is_varied(values: Floats) -> bool:
    _, counts = np.unique(values, return_counts=True)
    return bool(len(values) - counts.max(initial=0) >= _MIN_UNCOMMON)
