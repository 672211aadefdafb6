"""Learners as parameters of other learners."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema
from sklearn.base import clone, is_classifier

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.learners.base import NOMINAL_TREE_COUNT, Classifier, Learner
from woodlot.learners.boosting.extreme_boosting import (
    ExtremeBoostingClassifier,
    ExtremeBoostingRegressor,
)
from woodlot.learners.forest import RandomForestClassifier, RandomForestRegressor
from woodlot.learners.linear import LinearClassifier, LinearRegressor
from woodlot.parameters import LEARNER_SCHEMA, about
from woodlot.predictor import Predictor

NestedLearner = Annotated[
    Learner,
    GetPydanticSchema(lambda source, handler: core_schema.is_instance_schema(Learner)),
    WithJsonSchema(LEARNER_SCHEMA),
]
"""A nested learner: an estimator in the library, `{"algorithm", "params"}` in a request."""


def fit_member(member: Learner, data: TrainingSet, context: FitContext, index: int) -> Predictor:
    """Fit a copy of an ensemble's member, so that the user's own object is left as it is.

    Its seed comes from the ensemble's and from `index`, unless it has one of its own.
    """
    seed = int(np.random.default_rng([context.seed, index]).integers(2**32))
    copy: Learner = clone(member)
    return copy._fit_encoded(data, replace(context, seed=seed))


@contextmanager
def prefix_errors(path: str) -> Iterator[None]:
    """Say which nested learner a refusal is about."""
    try:
        yield
    except InputError as refusal:
        joint = "." if refusal.message.startswith(("estimator", "final_estimator")) else ": "
        raise InputError(refusal.code, f"{path}{joint}{refusal.message}") from None


def check_member(owner: Learner, member: Learner, path: str) -> None:
    """Refuse a member with wrong parameters, or one made for the other task."""
    if is_classifier(member) != is_classifier(owner):
        needed = "classifier" if is_classifier(owner) else "regressor"
        message = f"{path} must be a {needed}, not {type(member).__name__}"
        raise InputError("invalid_parameter", message)
    with prefix_errors(path):
        member._check_parameters()


def refuse_column_parameters(learner: Learner, setting: str) -> None:
    """A parameter about particular columns cannot hold where `setting` replaces the columns."""
    for name, value in learner.get_params(deep=True).items():
        if name.endswith("monotone_constraints") and value is not None:
            raise InputError(
                "invalid_parameter",
                f"monotone_constraints cannot be combined with {setting}, which changes the "
                "columns that the learner sees; leave one of them out",
            )


# MERGED from woodlot.ensembles.committee:
# The base of voting and stacking: a list of different learners, each with a name.


Members = Annotated[
    Sequence[Learner | tuple[str, Learner | Literal["drop"]]],
    GetPydanticSchema(lambda source, handler: core_schema.list_schema(min_length=1, strict=True)),
    WithJsonSchema({"type": "array", "items": LEARNER_SCHEMA, "minItems": 1}),
]


class HeterogeneousEnsemble(Learner):
    """As in scikit-learn, `name__parameter` reaches into a member, and `name` replaces it or, as
    "drop", leaves it out. A member given without a name is named by its position."""

    # The members apply a pending resampling, each after any split of its own.
    _rebalances_itself: ClassVar[bool] = True

    estimators: Annotated[
        Members | None,
        about("The members; null is a random forest, extreme boosting and a linear model."),
    ] = field(default=None, kw_only=False)

    def _members(self) -> dict[int, Learner]:
        """The members that take part, by their position in the list."""
        if self.estimators is not None:
            named = enumerate(self._named())
            return {index: each for index, (_, each) in named if isinstance(each, Learner)}
        if isinstance(self, Classifier):
            defaults = [RandomForestClassifier(), ExtremeBoostingClassifier(), LinearClassifier()]
            return dict(enumerate(defaults))
        return {0: RandomForestRegressor(), 1: ExtremeBoostingRegressor(), 2: LinearRegressor()}

    def _fit_members(
        self, positions: Sequence[int], data: TrainingSet, context: FitContext
    ) -> tuple[Predictor, ...]:
        """In turn. Past the hard deadline, the later ones are left out."""
        members, fitted = self._members(), list[Predictor]()
        for step, index in enumerate(positions):
            if fitted and not context.seconds_left:
                context.warn_time_limit("the last members of a vote or stack were left out")
                break
            own = context.step(step, len(positions))
            fitted.append(fit_member(members[index], data, own, index))
        return tuple(fitted)

    def _named(self) -> list[tuple[str, Any]]:
        """Never fails, since scikit-learn reads parameters before they are checked."""
        entries: Sequence[Any] = (
            self.estimators if isinstance(self.estimators, list | tuple) else ()
        )
        return [
            (entry[0], entry[1]) if _is_pair(entry) else (str(index), entry)
            for index, entry in enumerate(entries)
        ]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        taken = set(self.get_params(deep=False))
        for index, (name, member) in enumerate(self._named()):
            if name in taken or "__" in name:
                message = f"the member name {name!r} is taken or holds '__'; choose another"
                raise InputError("invalid_parameter", message)
            taken.add(name)
            if isinstance(member, Learner):
                check_member(self, member, f"estimators[{index}]")
            elif not (isinstance(member, str) and member == "drop"):
                raise InputError(
                    "invalid_parameter",
                    f"estimators[{index}] must be one of Woodlot's own learners (no other can be "
                    f"stored), not {member!r}",
                )
        if not self._members():
            raise InputError("invalid_parameter", "every one of estimators is dropped; keep one")

    def _check_data(self, data: TrainingSet) -> None:
        for index, member in self._members().items():
            with prefix_errors(f"estimators[{index}]"):
                member._check_data(data)

    def _count_trees(self, n_classes: int) -> int:
        if self.estimators is None:
            return NOMINAL_TREE_COUNT
        return sum(member._count_trees(n_classes) for member in self._members().values())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters: dict[str, Any] = super().get_params(deep)
        for name, member in self._named() if deep else ():
            parameters.setdefault(name, member)
            if isinstance(member, Learner):
                parameters |= {f"{name}__{key}": each for key, each in member.get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        self.estimators = parameters.pop("estimators", self.estimators)
        named = self._named()
        if any(name in parameters for name, _ in named):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in named]
        super().set_params(**parameters)
        return self


def _is_pair(entry: object) -> bool:
    return isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], str)
