"""Resamplers, which change the balance of the classes among training rows."""

from woodlot.resampling.base import Resampler
from woodlot.resampling.cleaning import SMOTEENN, EditedNearestNeighbours, SMOTETomek, TomekLinks
from woodlot.resampling.over import ADASYN, SMOTE, BorderlineSMOTE, RandomOverSampler
from woodlot.resampling.under import ClusterCentroids, NearMiss, RandomUnderSampler

__all__ = [
    "ADASYN",
    "SMOTE",
    "SMOTEENN",
    "BorderlineSMOTE",
    "ClusterCentroids",
    "EditedNearestNeighbours",
    "NearMiss",
    "RandomOverSampler",
    "RandomUnderSampler",
    "Resampler",
    "SMOTETomek",
    "TomekLinks",
]
