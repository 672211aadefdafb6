"""Synchronous predictions, over Woodlot's own API, MLflow's and the Open Inference Protocol."""
