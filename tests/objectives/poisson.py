"""A trial loss that the library does not have, written as a developer would add it."""

import math

import numpy as np

from woodlot import InputError
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.compiled import fast_exp
from woodlot.objectives.links import LINKS, Link


class Poisson(SecondOrderObjective):
    """The Poisson deviance of counts. The derivatives are those of half of it."""

    link = Link(
        name="trial_log",
        forward=lambda means: np.log(np.maximum(means, 1e-300)),  # A fold may hold only zeros.
        inverse=np.exp,
        inverse_to_onnx=lambda scores: scores.apply("Exp"),
        scale="log_value",
    )
    metric = "poisson_deviance"
    max_step = 0.7

    @staticmethod
    def derivatives(scores, targets, output, constants, gradients, hessians):
        for row in range(len(targets)):
            mean = fast_exp(scores[row])
            gradients[row], hessians[row] = mean - targets[row], mean

    @staticmethod
    def row_losses(scores, targets, constants, losses):
        for row in range(len(targets)):
            score, target = scores[0, row], targets[row]
            log_ratio = math.log(target) - score if target > 0 else 0.0
            losses[row] = 2 * (target * log_ratio - target + fast_exp(score))

    def check_targets(self, targets):
        if targets.min() < 0:
            raise InputError("invalid_target", "a count cannot be negative")

    def dispersion(self, best_metric_value):
        return 2.0


# Other tests must not see this link, which would appear in the OpenAPI document.
del LINKS[Poisson.link.name]
