"""`SourceModel`, what the readers of other libraries' files return, and its `TrainedModel`."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.model.importing.nodes import expect
from woodlot.model.importing.options import ImportOptions, check_order, invalid_option
from woodlot.model.trained import TrainedModel
from woodlot.objectives.choice import ObjectiveChoice
from woodlot.schema import Label, Schema, Target
from woodlot.schema.cells import cell_text, counted, quote_some
from woodlot.schema.columns import MISSING_STRING_MARKERS
from woodlot.schema.encoders import ModelColumn
from woodlot.schema.labels import find_label
from woodlot.schema.tables import match_names, unused_name
from woodlot.trees.format import Trees
from woodlot.trees.imported import ImportedEnsemble, Library

LIBRARY_NAMES = {"lightgbm": "LightGBM", "xgboost": "XGBoost"}

_CLASS_LINKS = ("logistic", "softmax", "one_vs_rest")


class SourceObjective(NamedTuple):
    name: str
    """As the library calls it."""
    link: str | None
    """None for a custom objective, whose link the file cannot hold."""
    nearest: ObjectiveChoice = ObjectiveChoice(name="squared")
    """The objective that a regression's report is measured by."""


@dataclass
class SourceFeature:
    name: str
    is_categorical: bool = False
    categories: list[str] | None = None
    """The name of each code. A feature that has names but is not categorical is ordinal."""
    codes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    """The codes that the file shows to be known, besides those that a split lists."""
    may_be_boolean: bool = False
    has_infinity: bool = False


@dataclass
class SourceModel:
    library: Library
    trees: Trees
    """Each round has one tree for each of `base`. Category lists hold the library's codes."""
    base: Floats
    objective: SourceObjective
    features: list[SourceFeature]
    divisor: float = 1.0
    classes: list[Label] | None = None
    missing: float = 0.0
    missing_features: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    warnings: list[WarningItem] = field(default_factory=list)


def unsupported(library: Library, what: str, remedy: str = "") -> InputError:
    message = f"this {LIBRARY_NAMES[library]} model {what}, which Woodlot cannot represent"
    return InputError("unsupported_model", f"{message}; {remedy}" if remedy else message)


def rounds_to_keep(n_rounds: int, options: ImportOptions) -> int:
    if options.iterations is not None and options.iterations > n_rounds:
        problem = f"is {options.iterations:,}, but the model has {counted(n_rounds, 'round')}"
        raise invalid_option("iterations", problem)
    return options.iterations or n_rounds


def to_trained(
    source: SourceModel, options: ImportOptions
) -> tuple[TrainedModel, list[WarningItem]]:
    names = [feature.name for feature in source.features]
    expect(all(names) and len(set(names)) == len(names), "its features lack distinct names")
    trees, columns = _columns(source)
    link, labels = _link_and_labels(source, options)
    target = _target(labels, names, options)
    # A column of codes reads the missing number itself, since its features are not the codes.
    masked = [at for at in source.missing_features.tolist() if columns[at].matching != "codes"]
    order = sorted(range(len(labels)), key=labels.__getitem__)
    predictor = ImportedEnsemble(
        *_in_class_order(trees, source.base, order),
        divisor=float(source.divisor),
        link=link,
        library=source.library,
        missing=float(source.missing),
        missing_features=np.array(masked, np.int64),
    )
    reason = f"The {LIBRARY_NAMES[source.library]} model's objective is {source.objective.name}."
    objective = None if labels else source.objective.nearest.model_dump() | {"reason": reason}
    model = TrainedModel(Schema(columns=columns), target, predictor, objective=objective)
    model.check()
    return model, source.warnings + _warn_of_codes(columns)


def _columns(source: SourceModel) -> tuple[Trees, list[ModelColumn]]:
    """The input columns, and the trees with positions in those columns in place of codes."""
    trees, columns = source.trees, []
    owners = np.repeat(trees.nodes["feature"], trees.nodes["n_listed"])
    by_feature = np.argsort(owners, kind="stable")
    starts = owners[by_feature].searchsorted(np.arange(len(source.features) + 1))
    positions, masked = trees.categories.copy(), set(source.missing_features.tolist())
    for index, feature in enumerate(source.features):
        entries = by_feature[starts[index] : starts[index + 1]]
        codes = np.union1d(feature.codes, positions[entries])
        if feature.categories is not None:
            columns.append(_named_column(feature, feature.categories, codes))
        elif feature.is_categorical:
            positions[entries] = codes.searchsorted(positions[entries])
            markers = [cell_text(source.missing)] if index in masked else []
            columns.append(_code_column(feature, codes, markers))
        else:
            columns.append(_number_column(feature))
    return replace(trees, categories=positions), columns


def _number_column(feature: SourceFeature) -> ModelColumn:
    return ModelColumn(
        name=feature.name,
        type="number",
        reads_booleans=bool(feature.may_be_boolean),
        reads_censored=feature.has_infinity,
        may_be_codes=True,
    )


def _named_column(feature: SourceFeature, names: list[str], codes: Integers) -> ModelColumn:
    expect(names and len(set(names)) == len(names), "a column's categories are not distinct")
    if len(codes) and codes[-1] >= len(names):
        problem = f"has {counted(len(names), 'value')} for {feature.name!r:.60}"
        raise invalid_option("categories", f"{problem}, but the model uses the code {codes[-1]}")
    known = set(map(cell_text, names))
    return ModelColumn(
        name=feature.name,
        type="category",
        categories=names,
        ordered=not feature.is_categorical,
        matching="names",
        missing=[marker for marker in MISSING_STRING_MARKERS if marker not in known],
    )


def _code_column(feature: SourceFeature, codes: Integers, markers: list[str]) -> ModelColumn:
    return ModelColumn(
        name=feature.name,
        type="category",
        categories=list(map(str, codes.tolist() or [0])),
        matching="codes",
        missing=[*MISSING_STRING_MARKERS, *markers],
    )


def _warn_of_codes(columns: list[ModelColumn]) -> list[WarningItem]:
    if not (names := [column.name for column in columns if column.matching == "codes"]):
        return []
    message = (
        f"the file has no usable names for the categories of {quote_some(names, 10)}, so rows must "
        "hold the integer codes that the model was trained on; if those were pandas' codes of "
        "other values, import it again with the values in `categories`"
    )
    return [warn("unnamed_categories", message)]


def _link_and_labels(source: SourceModel, options: ImportOptions) -> tuple[str, list[Label]]:
    """The labels are in the library's order, and empty for regression."""
    name, link, _ = source.objective
    n_scores, labels = len(source.base), options.classes or source.classes
    if labels and link in (None, "sigmoid"):
        link = "logistic" if n_scores == 1 else "softmax"
    if link is None and n_scores > 1:
        raise InputError(
            "unsupported_model",
            f"the model has a custom objective and {n_scores} raw scores; give `classes` if their "
            "softmax is the probabilities",
        )
    if link not in _CLASS_LINKS:
        expect(n_scores == 1, "its objective does not fit its number of classes")
        if options.classes is not None:
            raise invalid_option("classes", f"is for a classifier, but the objective is {name}")
        return link or "identity", []
    expect((link == "logistic") == (n_scores == 1), "its objective does not fit its classes")
    n_classes = max(2, n_scores)
    if options.classes is not None:
        _check_classes(options.classes, n_classes)
        check_order("classes", options.classes, source.classes or [])
    expect(not labels or len(set(labels)) == len(labels) == n_classes, "its labels are invalid")
    return link, labels or list(range(n_classes))


def _check_classes(labels: list[Label], n_classes: int) -> None:
    if len(labels) != n_classes:
        problem = f"has {counted(len(labels), 'label')}, but the model has {n_classes} classes"
        raise invalid_option("classes", problem)
    if len({float if type(label) is int else type(label) for label in labels}) > 1:
        raise invalid_option("classes", "must be all text, all numbers or all booleans")
    if len(set(map(cell_text, labels)) - {""}) < n_classes:
        raise invalid_option("classes", "has a label twice, or an empty one")


def _target(labels: list[Label], columns: list[str], options: ImportOptions) -> Target:
    if options.target is not None and match_names([options.target], columns):
        raise invalid_option("target", f"is {options.target!r:.60}, which is one of the features")
    name = options.target or unused_name("y", columns)
    if len(labels) == 2:
        classes, given = sorted(labels), options.positive_class
        positive = classes.index(labels[1]) if given is None else find_label(classes, given)
        return Target(name=name, task="binary", classes=classes, positive_index=positive)
    if options.positive_class is not None:
        raise invalid_option("positive_class", "is for a model with two classes")
    return Target(name=name, task="multiclass" if labels else "regression", classes=sorted(labels))


def _in_class_order(trees: Trees, base: Floats, order: list[int]) -> tuple[Trees, Floats]:
    """Sort the classes as in any other model, so that the two can be compared and exchanged."""
    if order == sorted(order):
        return trees, base
    if len(base) == 1:
        return trees.with_values(-trees.values), -base
    return trees.take(np.arange(len(trees)).reshape(-1, len(base))[:, order].ravel()), base[order]
