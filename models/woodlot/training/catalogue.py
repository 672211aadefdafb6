"""The algorithms and resamplers that a request can name, and how they are built from its JSON.

To add one, add an entry to `ALGORITHMS` or `RESAMPLERS`. Its parameters are its class's fields.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from woodlot import resampling
from woodlot.base.errors import InputError, did_you_mean
from woodlot.base.other_libraries import PARAMETERS, advice, our_name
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
from woodlot.learners.meta_estimators import prefix_errors
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.parameters import (
    default_values,
    parameter_schemas,
    parameters_from_json,
    refuse_request_fields,
    takes_learners,
)
from woodlot.schema import Task

Entry = TypeVar("Entry")

_MAX_NESTING = 8
LEAF_SIZES = ("min_samples_leaf", "min_weight_fraction_leaf")
_FULLY_GROWN = ("decision_tree", "random_forest", "extra_trees")
_LEARNER_FORM = '{"algorithm": NAME, "params": {...}}'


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

_EQUIVALENTS = {
    **dict.fromkeys(["xgboost", "xgb", "lightgbm", "lgbm", "catboost"], "extreme_boosting"),
    **dict.fromkeys(["logistic", "logistic_regression", "ridge", "lasso"], "linear"),
}
"""Names from other libraries. They are rejected, but the message suggests the equivalent."""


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
            parameters=_parameters(entry.classifier, entry.takes_params),
            regression_parameters=(
                None
                if entry.regressor is None
                else _parameters(entry.regressor, entry.takes_params)
            ),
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


def build_learner(
    algorithm: str,
    params: Mapping[str, Any],
    task: Task,
    depth: int = 0,
    *,
    objective: ObjectiveChoice | None = None,
    has_exposure: bool = False,
) -> Learner:
    """Validate `params` and construct the learner, with any learners nested in them."""
    cls = _learner_class(algorithm, params, task)
    learner = cls(**_arguments(cls, params, task, depth))
    if objective is not None:
        # Trees and forests would refuse a deviance, though on rates their leaves minimise it.
        is_met = has_exposure and objective.power and has_mean_leaves(algorithm, params)
        if not is_met:
            learner.set_params(objective=objective)
    learner._check_parameters()
    return learner


def has_mean_leaves(algorithm: str, params: Mapping[str, Any]) -> bool:
    """Whether a regressor averages trees whose leaves hold the weighted mean of their rows.

    That mean minimises every Tweedie deviance, and within a node the gain in squared error ranks
    splits as the deviance does, to second order. So with leaves that are large enough to hold a
    positive rate, such a learner serves those objectives as it is.
    """
    if algorithm != "bagging":
        return algorithm in _FULLY_GROWN
    member = params.get("estimator")
    return member is None or has_mean_leaves(member["algorithm"], member.get("params") or {})


def with_min_leaf_weight(
    algorithm: str, params: Mapping[str, Any], fraction: float
) -> dict[str, Any]:
    """A regressor's valid parameters, with this default leaf size for trees that grow in full.

    A learner whose leaf size is given keeps it. Nested learners get the default too.
    """

    def sized(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": with_min_leaf_weight(name, nested, fraction)}

    if algorithm == "bagging" and params.get("estimator") is None:
        params = {**params, "estimator": {"algorithm": "decision_tree"}}
    params = _with_nested(_learner_class(algorithm, params, "regression"), params, sized)
    if algorithm in _FULLY_GROWN and params.keys().isdisjoint(LEAF_SIZES):
        params["min_weight_fraction_leaf"] = fraction
    return params


def resolved_params(algorithm: str, params: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """Valid parameters with every default written out, in nested learners too."""
    if not ALGORITHMS[algorithm].takes_params:
        return {}
    cls = _learner_class(algorithm, params, task)

    def resolved(name: str, nested: Mapping[str, Any]) -> dict[str, Any]:
        return {"algorithm": name, "params": resolved_params(name, nested, task)}

    return default_values(cls) | _with_nested(cls, params, resolved)


def check_for_any_task(algorithm: str, params: Mapping[str, Any]) -> None:
    """Reject a parameter that suits neither the classifier nor the regressor."""
    tasks = _look_up("algorithm", algorithm, ALGORITHMS).learners
    classes = {
        task: _learner_class(algorithm, params, task) for task in tasks if task != "multiclass"
    }
    for name, value in params.items():
        errors = []
        for task, cls in classes.items():
            try:
                _arguments(cls, {name: value}, task, depth=0)
            except InputError as error:
                errors.append(error)
        if len(errors) == len(classes):
            # An invalid value for one task says more than an unknown name for the other.
            specific = [each for each in errors if each.code == "invalid_parameter"]
            messages = dict.fromkeys(error.message for error in specific or errors[:1])
            raise InputError((specific or errors)[0].code, "; for regression, ".join(messages))


def build_resampler(name: str, params: Mapping[str, Any]) -> resampling.Resampler:
    cls = _look_up("resampler", name, RESAMPLERS).resampler
    resampler = cls(**parameters_from_json(cls, params))
    resampler._check_parameters()
    return resampler


def _look_up(kind: str, name: str, entries: Mapping[str, Entry]) -> Entry:
    if name not in entries:
        meant = _EQUIVALENTS.get(name.lower(), name)
        raise InputError(
            f"unknown_{kind}",
            f"there is no {kind} {name!r}{did_you_mean(meant, entries) or '.'} "
            f"The choices are {', '.join(entries)}.",
        )
    return entries[name]


def _learner_class(algorithm: str, params: Mapping[str, Any], task: Task) -> type[Learner]:
    entry = _look_up("algorithm", algorithm, ALGORITHMS)
    if params and not entry.takes_params:
        refuse_request_fields(params)
        raise InputError(
            "unknown_parameter",
            f"algorithm {algorithm!r} chooses its own settings and takes no 'params'; "
            f"{_how_to_set(params, task)}",
        )
    if task not in entry.learners:
        every = [name for name, other in ALGORITHMS.items() if task in other.learners]
        others = ", ".join(_algorithms_taking(params, task) or every)
        raise InputError(
            "invalid_algorithm",
            f"algorithm {algorithm!r} only classifies, but the task is {task}; set 'task' to "
            f"'multiclass' if the target holds classes, or choose one of {others}",
        )
    return entry.learners[task]


def _algorithms_taking(names: Collection[str], task: Task) -> list[str]:
    """The algorithms that can do the task, and have all these parameters."""
    return [
        algorithm
        for algorithm, entry in ALGORITHMS.items()
        if task in entry.learners
        and _parameters(entry.learners[task], entry.takes_params).keys() >= set(names)
    ]


def _how_to_set(params: Mapping[str, Any], task: Task) -> str:
    """Name the algorithms that take all the parameters, or else the first one that any takes."""
    # The names of other libraries are most often those of their boosters.
    boosting = parameter_schemas(ALGORITHMS["extreme_boosting"].learners[task])
    ours = {
        name: name if _algorithms_taking([name], task) else our_name(name, PARAMETERS, boosting)
        for name in params
    }
    for names in (list(params), *([name] for name in params)):
        if algorithms := _algorithms_taking([ours[name] for name in names], task):
            listed = ", ".join(
                repr(name) if ours[name] == name else f"{name!r} (here {ours[name]!r})"
                for name in names
            )
            choice = "the algorithm" if len(algorithms) == 1 else "one of the algorithms"
            return f"to set {listed}, choose {choice} {', '.join(algorithms)}"
    name = next(iter(params))
    hint = advice(name, PARAMETERS)
    return f"no algorithm has {name!r}{f'.{hint}' if hint else did_you_mean(name, boosting)}"


def _arguments(cls: type, params: Mapping[str, Any], task: Task, depth: int) -> dict[str, Any]:
    """The validated constructor arguments, with nested learners built."""

    def build(name: str, nested: Mapping[str, Any]) -> Learner:
        if depth == _MAX_NESTING:
            raise InputError("invalid_parameter", f"learners nest at most {_MAX_NESTING} deep")
        return build_learner(name, nested, task, depth + 1)

    return parameters_from_json(cls, _with_nested(cls, params, build))


def _with_nested(
    cls: type, params: Mapping[str, Any], convert: Callable[[str, Mapping[str, Any]], Any]
) -> dict[str, Any]:
    """The parameters, with `convert(algorithm, params)` in place of each nested learner."""

    def convert_at(path: str, choice: Any) -> Any:
        if not _is_learner_json(choice):
            raise InputError(
                "invalid_parameter",
                f"{path} must be written {_LEARNER_FORM}, not {choice!r}. "
                f"The names are {', '.join(ALGORITHMS)}.",
            )
        with prefix_errors(path):
            return convert(choice["algorithm"], choice.get("params") or {})

    result = dict(params)
    for name, value in params.items():
        arity = None if value is None else takes_learners(parameter_schemas(cls).get(name, {}))
        if arity == "one":
            result[name] = convert_at(name, value)
        elif arity == "list":
            if not isinstance(value, list) or not value:
                message = f"{name} must be a list of at least one {_LEARNER_FORM}, not {value!r}"
                raise InputError("invalid_parameter", message)
            result[name] = [convert_at(f"{name}[{i}]", each) for i, each in enumerate(value)]
    return result


def _is_learner_json(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() <= {"algorithm", "params"}
        and isinstance(value.get("algorithm"), str)
        and isinstance(value.get("params"), dict | None)
    )


def _parameters(cls: type, can_be_set: bool = True) -> dict[str, dict[str, Any]]:
    schemas = parameter_schemas(cls) if can_be_set else {}
    return {name: _with_algorithm_names(schema) for name, schema in schemas.items()}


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
