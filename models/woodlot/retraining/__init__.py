"""Trains a model again, on its training table and the labelled rows that a monitor logged.

columns.py    puts the logged rows in the training table's columns and types
overlap.py    finds the logged rows that the table has already
hold_back.py  chooses the newest of the others, on which the two models are compared
plan.py       joins these steps, and adapts the model's request to the new table
"""

from woodlot.retraining.columns import LabelledLog
from woodlot.retraining.plan import RetrainingPlan, plan_retraining

__all__ = ["LabelledLog", "RetrainingPlan", "plan_retraining"]
