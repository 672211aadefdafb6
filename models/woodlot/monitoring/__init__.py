"""Compares the rows that a model scores with those of training, and with their outcomes.

Logged rows   inputs.py types them, and keys.py identifies them.
Drift         reference.py is what a model keeps of training, as histograms.py bins it. clocks.py
              finds the columns that move on by themselves. drift.py judges counts, by the tests
              in two_sample.py.
Outcomes      outcomes.py reads them, matching.py checks their keys against the log, and join/ gives
              each prediction its outcome.
Performance   performance.py measures labelled rows and tests for a drop. estimate.py estimates
              the metrics before any outcome has arrived.
"""
