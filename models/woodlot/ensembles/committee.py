"""The base of voting and stacking: a list of different learners, each with a name."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from woodlot.base.errors import InputError
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.ensembles.extreme_boosting import ExtremeBoostingClassifier, ExtremeBoostingRegressor
from woodlot.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from woodlot.ensembles.linear import LinearClassifier, LinearRegressor
from woodlot.ensembles.members import check_member, fit_member, located
from woodlot.learner import Classifier, Learner
from woodlot.parameters import LEARNER_SCHEMA, about
from woodlot.predictor import Predictor

Members = Annotated[
    Sequence[Learner | tuple[str, Learner | Literal["drop"]]],
    GetPydanticSchema(lambda source, handler: core_schema.list_schema(min_length=1, strict=True)),
    WithJsonSchema({"type": "array", "items": LEARNER_SCHEMA, "minItems": 1}),
]


class Committee(Learner):
    """As in scikit-learn, `name__parameter` reaches into a member, and `name` replaces it or, as
    "drop", leaves it out. A member given without a name is named by its position."""

    # The members apply a pending resampling, each after any split of its own.
    _treats_rows_itself: ClassVar[bool] = True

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
                context.warn_of_time("the last members of a vote or stack were left out")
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
            with located(f"estimators[{index}]"):
                member._check_data(data)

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
