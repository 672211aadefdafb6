"""Monitors: the log of a model's predictions, their outcomes, and the report on both.

A monitor     routes.py creates, lists and deletes one, with schemas.py and store.py.
The log       segments.py is its format, log.py reads it, and upkeep.py merges and expires it.
Logging       watches.py finds a request's monitors, and recording.py turns its rows into segments.
              writer.py buffers and writes them, and spool.py brings it those of a request process.
              batches.py logs a batch prediction.
Outcomes      outcomes.py stores them, and joined.py matches them to the predictions.
The report    report.py builds it, for the routes in report_routes.py, as report_schemas.py.
              periods.py reads its parameters, and windows.py cuts its period up. results.py has
              one model's part: it compares the rows that measuring.py reads with the training
              metrics in monitored.py.
Alerts        alerts.py finds them, and gauges.py gives them to Prometheus.
As a table    rows.py types the logged rows for a retraining, and export.py makes them a dataset.
"""
