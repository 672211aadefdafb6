"""Reads a model file of any kind: a Woodlot archive, or LightGBM's or XGBoost's own format.

    files              tells the kinds apart, and refuses the others by name
    lightgbm, xgboost  read a file into a `SourceModel`, with `pandas_categories` and `ubjson`
    source             `SourceModel`, and how it becomes a `TrainedModel`
    nodes              turns linked nodes into `Trees`
    options            what the user adds where the file says nothing

Treelite is not used, because it drops names, and a damaged file can crash or hang it.
"""

from woodlot.model.importing.files import is_archive, is_gzipped, read_model
from woodlot.model.importing.options import ImportOptions

__all__ = ["ImportOptions", "is_archive", "is_gzipped", "read_model"]
