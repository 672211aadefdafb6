"""The algorithms and resamplers that a request can name.

To add one, add an entry to `ALGORITHMS` or `RESAMPLERS`. Its parameters are its class's fields.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from woodlot import resampling
from woodlot.learners import (
    adaboost,
    bagging,
    balanced_adaboost,
    decision_tree,
    forest,
    linear,
    stacking,
    voting,
)
from woodlot.learners.base import Learner
from woodlot.learners.boosting import auto, extreme_boosting, gradient_boosting
from woodlot.parameters import parameter_schemas
from woodlot.schema import Task


@dataclass(frozen=True)
class AlgorithmEntry:
    summary: str
    classifier: type[Learner]
    regressor: type[Learner] | None = None
    takes_params: bool = True
    needs_warm_up: bool = True
    """False if warming up the other algorithms already compiles all its kernels."""

    @property
    def learners(self) -> dict[Task, type[Learner]]:
        tasks: dict[Task, type[Learner]] = {
            "binary": self.classifier,
            "multiclass": self.classifier,
        }
        return tasks if self.regressor is None else tasks | {"regression": self.regressor}

    def parameters(self, task: Task) -> dict[str, dict[str, Any]]:
        """The JSON Schema of each parameter that a request can set."""
        return _schemas_of(self.learners[task]) if self.takes_params else {}


@dataclass(frozen=True)
class ResamplerEntry:
    summary: str
    resampler: type[resampling.Resampler]


ALGORITHMS = {
    "auto": AlgorithmEntry(
        "A blend of different boosted models, with rounds and weights chosen on held-out rows.",
        auto.AutoClassifier,
        auto.AutoRegressor,
        takes_params=False,
    ),
    "decision_tree": AlgorithmEntry(
        "One exact CART tree: easy to read, and rarely the most accurate.",
        decision_tree.DecisionTreeClassifier,
        decision_tree.DecisionTreeRegressor,
    ),
    "random_forest": AlgorithmEntry(
        "The average of deep trees grown on random rows and features; needs little tuning.",
        forest.RandomForestClassifier,
        forest.RandomForestRegressor,
    ),
    "extreme_boosting": AlgorithmEntry(
        "Regularised second-order gradient boosting, with XGBoost's parameter names.",
        extreme_boosting.ExtremeBoostingClassifier,
        extreme_boosting.ExtremeBoostingRegressor,
    ),
    "adaboost": AlgorithmEntry(
        "A sequence of small trees, each weighted towards the earlier ones' errors (SAMME and R2).",
        adaboost.AdaBoostClassifier,
        adaboost.AdaBoostRegressor,
        needs_warm_up=False,
    ),
    "cost_sensitive_adaboost": AlgorithmEntry(
        "AdaBoost with a cost for each class inside the weight update (AdaC2).",
        adaboost.CostSensitiveAdaBoostClassifier,
        needs_warm_up=False,
    ),
    "gradient_boosting": AlgorithmEntry(
        "Friedman's gradient boosting, with scikit-learn's parameter names and robust and "
        "quantile losses.",
        gradient_boosting.GradientBoostingClassifier,
        gradient_boosting.GradientBoostingRegressor,
    ),
    "rusboost": AlgorithmEntry(
        "AdaBoost that under-samples the larger classes again for each tree.",
        balanced_adaboost.RUSBoostClassifier,
        needs_warm_up=False,
    ),
    "easy_ensemble": AlgorithmEntry(
        "AdaBoost on several balanced subsets, whose trees all vote.",
        balanced_adaboost.EasyEnsembleClassifier,
        needs_warm_up=False,
    ),
    "balance_cascade": AlgorithmEntry(
        "AdaBoost on a sequence of balanced subsets, drawn from the rows that are still hard.",
        balanced_adaboost.BalanceCascadeClassifier,
        needs_warm_up=False,
    ),
    "extra_trees": AlgorithmEntry(
        "A forest with random thresholds: smoother, and often better on noisy numbers.",
        forest.ExtraTreesClassifier,
        forest.ExtraTreesRegressor,
        needs_warm_up=False,
    ),
    "balanced_random_forest": AlgorithmEntry(
        "A forest in which each tree draws equally many rows of each class.",
        forest.BalancedRandomForestClassifier,
        needs_warm_up=False,
    ),
    "bagging": AlgorithmEntry(
        "The average of any one learner, fitted on random samples of the rows and features.",
        bagging.BaggingClassifier,
        bagging.BaggingRegressor,
        needs_warm_up=False,
    ),
    "voting": AlgorithmEntry(
        "A weighted vote, hard or soft, of any learners.",
        voting.VotingClassifier,
        voting.VotingRegressor,
        needs_warm_up=False,
    ),
    "stacking": AlgorithmEntry(
        "A final learner that is fitted on other learners' out-of-fold predictions.",
        stacking.StackingClassifier,
        stacking.StackingRegressor,
        needs_warm_up=False,
    ),
    "linear": AlgorithmEntry(
        "Logistic, ridge or lasso regression: the baseline that an ensemble should beat.",
        linear.LinearClassifier,
        linear.LinearRegressor,
        needs_warm_up=False,
    ),
}

RESAMPLERS = {
    "random_over": ResamplerEntry(
        "Repeats random rows of the smaller classes.", resampling.RandomOverSampler
    ),
    "smote": ResamplerEntry(
        "Adds rows to the smaller classes, each between a real row and a near neighbour.",
        resampling.SMOTE,
    ),
    "random_under": ResamplerEntry(
        "Drops random rows of the larger classes.", resampling.RandomUnderSampler
    ),
    "borderline_smote": ResamplerEntry(
        "SMOTE that starts only from rows on the border with another class.",
        resampling.BorderlineSMOTE,
    ),
    "adasyn": ResamplerEntry(
        "SMOTE that adds more rows where the neighbours are of other classes.", resampling.ADASYN
    ),
    "near_miss": ResamplerEntry(
        "Keeps the rows of the larger classes that lie close to the smallest.", resampling.NearMiss
    ),
    "cluster_centroids": ResamplerEntry(
        "Replaces the larger classes by the centres of their k-means clusters.",
        resampling.ClusterCentroids,
    ),
    "tomek_links": ResamplerEntry(
        "Drops a row if it and a row of another class are each other's nearest neighbours.",
        resampling.TomekLinks,
    ),
    "edited_neighbours": ResamplerEntry(
        "Drops rows whose nearest neighbours are of other classes.",
        resampling.EditedNearestNeighbours,
    ),
    "smote_tomek": ResamplerEntry(
        "SMOTE, then drops both rows of every Tomek link.", resampling.SMOTETomek
    ),
    "smote_enn": ResamplerEntry(
        "SMOTE, then drops rows whose nearest neighbours are of other classes.", resampling.SMOTEENN
    ),
}


class CatalogueItem(BaseModel):
    name: str
    summary: str
    tasks: list[Task]
    parameters: dict[str, dict[str, Any]] = Field(
        description="For classification: each parameter's type, range and default as JSON Schema."
    )
    regression_parameters: dict[str, dict[str, Any]] | None = Field(
        None, description="The same for regression; null if regression is not supported."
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
            parameters=entry.parameters("binary"),
            regression_parameters=entry.parameters("regression") if entry.regressor else None,
        )
        for name, entry in ALGORITHMS.items()
    ]
    resamplers = [
        CatalogueItem(
            name=name,
            summary=entry.summary,
            tasks=["binary", "multiclass"],
            parameters=_schemas_of(entry.resampler),
        )
        for name, entry in RESAMPLERS.items()
    ]
    return Catalogue(algorithms=algorithms, resamplers=resamplers)


def _schemas_of(cls: type) -> dict[str, dict[str, Any]]:
    return {name: _with_algorithm_names(schema) for name, schema in parameter_schemas(cls).items()}


def _with_algorithm_names(schema: Any) -> Any:
    """A copy of a JSON Schema in which each nested learner lists the valid algorithm names."""
    if isinstance(schema, list):
        return [_with_algorithm_names(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: _with_algorithm_names(each) for key, each in schema.items()}
    if copy.get("format") == "learner":
        copy["properties"]["algorithm"]["enum"] = [*ALGORITHMS]
    return copy
