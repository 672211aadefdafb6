"""Splits, metrics and reports."""

from woodlot.evaluation.report import Report, build_report
from woodlot.evaluation.scores import HeldOutScores, ValidationSummary

__all__ = ["HeldOutScores", "Report", "ValidationSummary", "build_report"]
