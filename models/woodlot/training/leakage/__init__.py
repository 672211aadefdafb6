"""Finds what would make random folds flatter a model: keys, entities, duplicates and time.

`keys`, `entities` and `times` pick columns from a `sample` of the rows, and `proposals` makes folds
of them. `leakage` measures each with a small forest, and `search` chooses.
"""

from woodlot.training.leakage.choice import Structure, find_structure, with_distant_copies
from woodlot.training.leakage.probe import Probe
from woodlot.training.leakage.sample import TableSample

__all__ = ["Probe", "Structure", "TableSample", "find_structure", "with_distant_copies"]
