"""Tree traversal for prediction. `Traverser` chooses between two algorithms.

`row_wise.py` follows each row's own path. `split_wise.py` applies every split to a block of rows,
which `row_masks.py` turns into bit masks. The side that a row takes is unpredictable, so neither
algorithm branches on it. Both read `cells.py` and write `outputs.py`.
"""

from woodlot.trees.predict.traverser import Traverser

__all__ = ["Traverser"]
