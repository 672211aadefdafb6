"""The learning algorithms, each beside the predictor that it fits. Start with `base`."""
