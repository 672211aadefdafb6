"""A trained model, and its files.

trained.py            `TrainedModel`, which the service stores and runs
archive.py            its file, using manifest.py and packing.py
onnx.py               its export, using onnx_protobuf.py
importing/            LightGBM's and XGBoost's files
library.py            the public `Model`, with explanations.py for its `explain`
saving.py             the public `save` and `load`
estimator_support.py  an estimator's `explain` and `init_model`
"""
