"""From a training request to a model and its held-out scores."""
