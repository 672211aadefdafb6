"""The CART grower, for single trees, forests, AdaBoost and classic gradient boosting.

One thread grows one whole tree.

    grower.py          the interface, which prepares the table and the memory
    growth.py          the loop over a tree's nodes; start here
    splitting.py       one node's split, from one of the next three
    histograms.py      every threshold of one feature
    feature_blocks.py  one threshold on each of 16 features
    counts.py          16 thresholds of one feature, in a small node with two classes
    criteria.py        the gain of a split
    table.py           the bins, by column and by row
    state.py           the parameters, and the working memory
"""

from woodlot.trees.cart.grower import CartGrower
from woodlot.trees.cart.state import ENTROPY, GINI, SQUARED_ERROR, CartParams

__all__ = ["ENTROPY", "GINI", "SQUARED_ERROR", "CartGrower", "CartParams"]
