"""The one list of what can be trained. Parameters come from the classes' own fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from woodlot import (
    AutoClassifier,
    AutoRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtremeBoostingClassifier,
    ExtremeBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from woodlot.errors import InputError, did_you_mean
from woodlot.learner import Learner
from woodlot.parameters import parameter_schemas
from woodlot.resampling import SMOTE, RandomOverSampler, RandomUnderSampler, Resampler
from woodlot.schema import Task

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class AlgorithmEntry:
    summary: str
    classifier: type[Learner]
    regressor: type[Learner]
    takes_params: bool = True

    @property
    def learners(self) -> dict[Task, type[Learner]]:
        classifier = self.classifier
        return {"binary": classifier, "multiclass": classifier, "regression": self.regressor}


@dataclass(frozen=True)
class ResamplerEntry:
    summary: str
    resampler: type[Resampler]


ALGORITHMS = {
    "auto": AlgorithmEntry(
        "Boosting with settings chosen for the table, stopped when held-out rows stop improving.",
        AutoClassifier,
        AutoRegressor,
        takes_params=False,
    ),
    "decision_tree": AlgorithmEntry(
        "One exact CART tree: easy to read, and rarely the most accurate.",
        DecisionTreeClassifier,
        DecisionTreeRegressor,
    ),
    "random_forest": AlgorithmEntry(
        "The average of deep trees grown on random rows and features; needs little tuning.",
        RandomForestClassifier,
        RandomForestRegressor,
    ),
    "extreme_boosting": AlgorithmEntry(
        "Regularised second-order gradient boosting, with XGBoost's parameter names.",
        ExtremeBoostingClassifier,
        ExtremeBoostingRegressor,
    ),
}

RESAMPLERS = {
    "random_over": ResamplerEntry("Repeats random rows of the smaller classes.", RandomOverSampler),
    "smote": ResamplerEntry(
        "Adds rows to the smaller classes, each between a real row and a near neighbour.", SMOTE
    ),
    "random_under": ResamplerEntry("Drops random rows of the larger classes.", RandomUnderSampler),
}


def look_up(kind: str, name: str, entries: Mapping[str, Entry]) -> Entry:
    if name not in entries:
        raise InputError(
            f"unknown_{kind}",
            f"there is no {kind} {name!r}{did_you_mean(name, entries) or '.'} "
            f"The choices are {', '.join(entries)}.",
        )
    return entries[name]


class CatalogueItem(BaseModel):
    name: str
    summary: str
    tasks: list[Task]
    parameters: dict[str, dict[str, Any]] = Field(
        description="For classification: each parameter's type, range and default as JSON Schema."
    )
    regression_parameters: dict[str, dict[str, Any]] | None = Field(
        None, description="The same for regression; null where that is not one of the tasks."
    )


class Catalogue(BaseModel):
    """Everything that `algorithm` and `resampler` can name."""

    algorithms: list[CatalogueItem]
    resamplers: list[CatalogueItem]


def describe_catalogue() -> Catalogue:
    algorithms = [
        CatalogueItem(
            name=name,
            summary=entry.summary,
            tasks=list(entry.learners),
            parameters=_parameters(entry.classifier, entry.takes_params),
            regression_parameters=_parameters(entry.regressor, entry.takes_params),
        )
        for name, entry in ALGORITHMS.items()
    ]
    resamplers = [
        CatalogueItem(
            name=name,
            summary=entry.summary,
            tasks=["binary", "multiclass"],
            parameters=_parameters(entry.resampler),
        )
        for name, entry in RESAMPLERS.items()
    ]
    return Catalogue(algorithms=algorithms, resamplers=resamplers)


def _parameters(owner: type, can_be_set: bool = True) -> dict[str, dict[str, Any]]:
    return parameter_schemas(owner) if can_be_set else {}
