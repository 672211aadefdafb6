"""Support for meta-estimators: learners that take other learners as parameters.

A *member* is one of the base estimators of an ensemble. Members must be Woodlot's own learners,
because no other can be stored without pickle. `HeterogeneousEnsemble` is the base of voting and
stacking.
"""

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
"""A learner as a parameter: an object in the library, `{"algorithm", "params"}` in a request."""


def fit_member(member: Learner, data: TrainingSet, context: FitContext, index: int) -> Predictor:
    """Fit a clone of `member`, which leaves the user's object unfitted.

    The seed is derived from the ensemble's seed and `index`, unless the member sets `random_state`.
    """
    seed = int(np.random.default_rng([context.seed, index]).integers(2**32))
    copy: Learner = clone(member)
    return copy._fit_encoded(data, replace(context, seed=seed))


@contextmanager
def prefix_errors(path: str) -> Iterator[None]:
    """Prefix the message of any `InputError` with `path`, such as "estimators[1]"."""
    try:
        yield
    except InputError as error:
        separator = "." if error.message.startswith(("estimator", "final_estimator")) else ": "
        raise InputError(error.code, f"{path}{separator}{error.message}") from None


def check_member(owner: Learner, member: Learner, path: str) -> None:
    """Reject a member whose task differs from its owner's, or whose parameters are invalid."""
    if is_classifier(member) != is_classifier(owner):
        needed = "classifier" if is_classifier(owner) else "regressor"
        message = f"{path} must be a {needed}, not {type(member).__name__}"
        raise InputError("invalid_parameter", message)
    with prefix_errors(path):
        member._check_parameters()


def refuse_column_parameters(learner: Learner, setting: str) -> None:
    """Reject per-column parameters, because `setting` changes which columns the learner sees."""
    for name, value in learner.get_params(deep=True).items():
        if name.endswith("monotone_constraints") and value is not None:
            raise InputError(
                "invalid_parameter",
                f"monotone_constraints cannot be combined with {setting}, which changes the "
                "columns that the learner sees; leave one of them out",
            )


_NestedLearners = Annotated[
    Sequence[Learner | tuple[str, Learner | Literal["drop"]]],
    GetPydanticSchema(lambda source, handler: core_schema.list_schema(min_length=1, strict=True)),
    WithJsonSchema({"type": "array", "items": LEARNER_SCHEMA, "minItems": 1}),
]


class HeterogeneousEnsemble(Learner):
    """An ensemble whose members are listed in `estimators`, with or without names.

    As in scikit-learn, `set_params` takes `name__parameter` to configure a member, and `name` to
    replace it or to "drop" it. An unnamed member is named by its position.
    """

    # Each member resamples for itself, after any validation split of its own.
    _rebalances_itself: ClassVar[bool] = True

    estimators: Annotated[
        _NestedLearners | None,
        about("The base estimators; null is a random forest, extreme boosting and a linear model."),
    ] = field(default=None, kw_only=False)

    def _members(self) -> dict[int, Learner]:
        """The members that are not dropped, keyed by their position in `estimators`."""
        if self.estimators is not None:
            named = enumerate(self._named_estimators())
            return {index: member for index, (_, member) in named if isinstance(member, Learner)}
        if isinstance(self, Classifier):
            defaults = [RandomForestClassifier(), ExtremeBoostingClassifier(), LinearClassifier()]
            return dict(enumerate(defaults))
        return {0: RandomForestRegressor(), 1: ExtremeBoostingRegressor(), 2: LinearRegressor()}

    def _fit_members(
        self, positions: Sequence[int], data: TrainingSet, context: FitContext
    ) -> tuple[Predictor, ...]:
        """Fit these members one after another, and skip the rest once the hard deadline passes."""
        members, fitted = self._members(), list[Predictor]()
        for step, index in enumerate(positions):
            if fitted and not context.seconds_left:
                context.warn_time_limit("the last members of a vote or stack were left out")
                break
            member_context = context.step(step, len(positions))
            fitted.append(fit_member(members[index], data, member_context, index))
        return tuple(fitted)

    def _named_estimators(self) -> list[tuple[str, Any]]:
        """`estimators` as (name, entry) pairs.

        This accepts any value, because scikit-learn calls `get_params` before parameters are
        validated.
        """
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
        for index, (name, member) in enumerate(self._named_estimators()):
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
        for name, member in self._named_estimators() if deep else ():
            parameters.setdefault(name, member)
            if isinstance(member, Learner):
                parameters |= {
                    f"{name}__{key}": value for key, value in member.get_params().items()
                }
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        self.estimators = parameters.pop("estimators", self.estimators)
        named = self._named_estimators()
        if any(name in parameters for name, _ in named):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in named]
        super().set_params(**parameters)
        return self


def _is_pair(entry: object) -> bool:
    return isinstance(entry, list | tuple) and len(entry) == 2 and isinstance(entry[0], str)
