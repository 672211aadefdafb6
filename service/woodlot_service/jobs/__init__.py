"""Background jobs: training, evaluation, batch prediction and resampling.

read, check, queue          submission.py, in the API
claim                       queue.py, in a worker
plan, fit, store results    `run` in kinds/, in the worker's child process
publish                     queue.py, in the worker
poll, stream, cancel        routes.py, watcher.py and queue.py, in the API
"""
