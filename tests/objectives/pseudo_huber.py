"""A trial loss that the library does not have, written as a developer would add it."""

from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.links import IDENTITY


class PseudoHuber(SecondOrderObjective):
    """A smooth loss that is quadratic for errors well below `delta`, and linear well above it."""

    link = IDENTITY
    metric = "pseudo_huber"
    max_hessian = 1.0

    def __init__(self, data, delta=1.0):
        self.constants = (delta,)
        self.max_step = 2 * delta  # The hessian vanishes far from the target.

    @staticmethod
    def derivatives(scores, targets, output, constants, gradients, hessians):
        for row in range(len(targets)):
            error = scores[row] - targets[row]
            root = (1 + (error / constants[0]) ** 2) ** 0.5
            gradients[row], hessians[row] = error / root, 1 / root**3

    @staticmethod
    def row_losses(scores, targets, constants, losses):
        for row in range(len(targets)):
            root = (1 + ((scores[0, row] - targets[row]) / constants[0]) ** 2) ** 0.5
            losses[row] = constants[0] ** 2 * (root - 1)
