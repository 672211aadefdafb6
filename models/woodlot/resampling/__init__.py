"""Resamplers, which change the balance of the classes among training rows."""

from woodlot.resampling.base import Resampler
from woodlot.resampling.over import RandomOverSampler
from woodlot.resampling.smote import SMOTE
from woodlot.resampling.under import RandomUnderSampler

__all__ = ["SMOTE", "RandomOverSampler", "RandomUnderSampler", "Resampler"]
