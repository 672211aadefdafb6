"""Resamplers, which change the balance of the classes among training rows."""

from woodlot.resampling.base import Resampler
from woodlot.resampling.border import ADASYN, BorderlineSMOTE
from woodlot.resampling.centroids import ClusterCentroids
from woodlot.resampling.cleaning import SMOTEENN, EditedNearestNeighbours, SMOTETomek, TomekLinks
from woodlot.resampling.near_miss import NearMiss
from woodlot.resampling.over import RandomOverSampler
from woodlot.resampling.smote import SMOTE
from woodlot.resampling.under import RandomUnderSampler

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
