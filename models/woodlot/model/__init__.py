"""The trained model, and its two file formats: the model archive and ONNX."""
