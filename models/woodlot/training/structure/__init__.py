"""Finds what would make random folds flatter a model: keys, entities, duplicates and time.

`keys`, `entities` and `times` pick columns from a `sample` of the rows, and `proposals` makes folds
of them. `leakage` measures each with a small forest, and `search` chooses.
"""

from woodlot.training.structure.leakage import Probe
from woodlot.training.structure.sample import Sample
from woodlot.training.structure.search import Structure, find_structure, with_distant_copies

__all__ = ["Probe", "Sample", "Structure", "find_structure", "with_distant_copies"]
