"""`ObjectiveChoice`: a regression objective as requests, estimators and archives name it.

The unit losses here are plain NumPy, on predictions, for metrics. Boosting uses the compiled forms
in `regression.py`, on raw scores.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, ValidationError, model_validator
from scipy.special import xlogy

from woodlot.base.arrays import Array, Floats
from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.other_libraries import OBJECTIVES, advice

ObjectiveName = Literal[
    "auto", "squared", "absolute", "huber", "quantile", "poisson", "gamma", "tweedie"
]


class _Parameter(NamedTuple):
    name: str
    default: float
    above: float
    below: float


_PARAMETERS = {
    "quantile": _Parameter("level", 0.5, 0, 1),
    "tweedie": _Parameter("power", 1.5, 1, 2),
}
_POWERS = {"squared": 0.0, "poisson": 1.0, "gamma": 2.0}


class ObjectiveChoice(BaseModel):
    """The loss that a regression model minimises. A bare name is accepted too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ObjectiveName
    params: dict[str, StrictFloat] = Field(
        default_factory=dict,
        description="`quantile` takes a `level` between 0 and 1 (default 0.5), and `tweedie` a "
        "`power` between 1 and 2 (default 1.5).",
    )

    @classmethod
    def of(cls, value: Any) -> Self:
        """Validate a name or a `{name, params}` mapping, and raise an `InputError` if it is bad."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            if "error" in problem.get("ctx", {}):
                raise InputError("invalid_parameter", str(problem["ctx"]["error"])) from None
            message = f"objective must be a name or {{'name': ..., 'params': ...}}, not {value!r}"
            raise InputError("invalid_parameter", message) from None

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping) or not isinstance(name := value.get("name"), str):
            return value
        if name not in (names := get_args(ObjectiveName)):
            theirs = advice(name, OBJECTIVES)
            hint = f".{theirs}" if theirs else did_you_mean(name, names) or "."
            raise ValueError(
                f"there is no objective {name!r:.60}{hint} The choices are {', '.join(names)}."
            )
        given = {} if value.get("params") is None else value["params"]
        if not isinstance(given, Mapping):
            return value
        defaults = {own.name: own.default} if (own := _PARAMETERS.get(name)) else {}
        return {**value, "params": {**defaults, **given}}

    @model_validator(mode="after")
    def _check_params(self) -> Self:
        own = _PARAMETERS.get(self.name)
        for key, value in self.params.items():
            if own is None or key != own.name:
                takes = f"only {own.name!r}" if own else "no params"
                raise ValueError(f"objective {self.name!r} takes {takes}, not {key!r:.60}")
            if not own.above < value < own.below:
                raise ValueError(
                    f"the {key} of objective {self.name!r} must be above {own.above} and below "
                    f"{own.below}, not {value}"
                )
        return self

    @property
    def power(self) -> float | None:
        """The Tweedie power of an objective that estimates the mean, and None for the others."""
        return self.params.get("power", _POWERS.get(self.name))

    @property
    def level(self) -> float | None:
        """The quantile that the objective estimates, or None if it estimates no quantile."""
        return 0.5 if self.name == "absolute" else self.params.get("level")

    def is_outside_domain(self, targets: Floats) -> Array:
        """For each target, whether the loss is undefined there."""
        if not self.power:
            return np.zeros(len(targets), bool)
        return targets <= 0 if self.power == 2 else targets < 0

    def check_targets(self, targets: Floats) -> None:
        """Raise an `InputError` for the first target outside the loss's domain, by its index."""
        is_outside = self.is_outside_domain(targets)
        if is_outside.any():
            row = int(is_outside.argmax())
            needs = "above zero" if self.power == 2 else "of zero or more"
            other = "squared" if targets.min() < 0 else "tweedie"
            raise InputError(
                "invalid_target",
                f"objective {self.name!r} needs targets {needs}, but row {row} (counting from 0) "
                f"has {targets[row]:g}; correct it, or set 'objective' to {other!r}",
            )


SQUARED = ObjectiveChoice(name="squared")


def unit_deviances(actual: Floats, predicted: Floats, power: float) -> Floats:
    """Each row's Tweedie deviance. The power 0 is squared error, 1 is Poisson and 2 is gamma.

    A value outside the distribution's domain, such as a negative count, gives NaN or infinity.
    """
    if power == 0:
        return (actual - predicted) ** 2
    with np.errstate(all="ignore"):
        if power == 1:
            halves = xlogy(actual, actual / predicted) - actual + predicted
        elif power == 2:
            halves = actual / predicted - np.log(actual / predicted) - 1
        else:
            low, high = 1 - power, 2 - power
            halves = (
                actual**high / (low * high) - actual * predicted**low / low + predicted**high / high
            )
    # Rounding can leave a perfect prediction's deviance just below zero.
    deviances: Floats = np.where(actual == predicted, 0.0, 2 * np.maximum(halves, 0.0))
    return np.where((actual < 0) | (predicted < 0), np.nan, deviances)


def pinball_losses(actual: Floats, predicted: Floats, level: float) -> Floats:
    """Each row's loss as a prediction of the `level` quantile."""
    residuals = actual - predicted
    losses: Floats = np.maximum(level * residuals, (level - 1) * residuals)
    return losses
