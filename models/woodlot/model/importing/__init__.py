"""Reads a model file of any kind: a Woodlot archive, or LightGBM's or XGBoost's own format.

    files              tells the kinds apart, and refuses the others by name
    lightgbm, xgboost  read a file into a `SourceModel`, with `pandas_categories` and `ubjson`
    source             `SourceModel`, and how it becomes a `TrainedModel`
    nodes              turns linked nodes into `Trees`
    options            what the user adds where the file says nothing

Treelite is not used. Its release 4.8.1 refused an XGBoost 3.2 file with category names, crashed on
a bad child index and hung on a cycle.
"""

from woodlot.model.importing.files import is_archive, is_gzipped, read_model
from woodlot.model.importing.nodes import check_depth
from woodlot.model.importing.options import ImportOptions

__all__ = ["ImportOptions", "check_depth", "is_archive", "is_gzipped", "read_model"]
