"""Detects leakage between random folds, and chooses a validation method that avoids it.

Random folds overestimate a model if related rows fall on both sides of a split: rows of one entity
(such as a customer), duplicate rows, or rows that are close in time.

    sample.py    a bounded sample of the table
    columns.py   heuristics for columns that may be keys, entity ids or times
    probe.py     measures how much grouped or ordered folds raise a small forest's error
    choice.py    tests each candidate column, and picks the validation method and the features
"""

from woodlot.training.leakage.choice import (
    ValidationChoice,
    choose_validation,
    columns_to_check,
    recheck_duplicates,
)
from woodlot.training.leakage.probe import Probe
from woodlot.training.leakage.sample import TableSample

__all__ = [
    "Probe",
    "TableSample",
    "ValidationChoice",
    "choose_validation",
    "columns_to_check",
    "recheck_duplicates",
]
