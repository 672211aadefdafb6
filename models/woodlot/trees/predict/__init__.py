"""Tree traversal for prediction. `Traverser` chooses between two algorithms.

`row_wise.py` follows each row's own path. `split_wise.py` applies every split to a block of rows.
The side that a row takes is unpredictable, so neither algorithm branches on it.
"""

from woodlot.trees.predict.traverser import Traverser

__all__ = ["Traverser"]
