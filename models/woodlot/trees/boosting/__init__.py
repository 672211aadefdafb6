"""The grower of `extreme_boosting` and `auto`: second-order trees, with all threads on one tree.

Gradients and hessians are quantised to integers, so their sums do not depend on the order of
addition. A tree is therefore the same on any number of threads or machines, and histogram
subtraction (a node's histogram is its parent's minus its sibling's) is exact.

    grower.py        the steps of one tree; start here
    state.py         the tree parameters, and the tree while it grows
    gradients.py     from raw scores to integer gradients and hessians
    histograms.py    their sums by bin
    splitting.py     a node's best split, from those sums
    frontier.py      which nodes are split next
    finishing.py     pruning, and conversion to the stored format
    tree_methods.py  `hist`, `approx` and `exact`
    in_kernel.py     `hist` with the steps compiled, synchronised by `spin_barrier.py`
    vector_leaves.py one tree a round for all classes, set up by `vector_grower.py`
    shards.py        the kernels that one thread runs on its own rows
    memory_rows.py   rows in memory
    blocks.py        rows on disk or on a cluster, kept by `block_stores.py`
"""
