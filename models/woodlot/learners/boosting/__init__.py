"""The gradient boosting learners."""
