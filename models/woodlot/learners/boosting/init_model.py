"""`init_model`: an earlier model, to which a fit adds rounds.

The new rows are read by the earlier model's columns, categories and classes, because its trees
refer to those by position.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from woodlot.base.data import UNSEEN_CATEGORY, FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.estimator import array_as_table, encode_features, is_frame, with_targets
from woodlot.learners.base import Classifier, Learner
from woodlot.learners.boosting.blend import Blend
from woodlot.objectives import SecondOrderObjective
from woodlot.objectives.choice import SQUARED, ObjectiveChoice
from woodlot.objectives.links import IDENTITY, LINKS, NON_NEGATIVE
from woodlot.predictor import Predictor
from woodlot.schema import Schema, Target
from woodlot.schema.cells import DistinctCells, quote_some
from woodlot.schema.encoders.imported import CodeEncoder, as_code
from woodlot.schema.sources import frame_to_arrow
from woodlot.schema.tables import match_names
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.imported import ImportedEnsemble


@dataclass(frozen=True, eq=False)
class InitModel:
    schema: Schema
    target: Target
    predictor: TreeEnsemble | Blend
    objective: dict[str, Any] | None

    @classmethod
    def of(
        cls, schema: Schema, target: Target, predictor: Predictor, objective: dict[str, Any] | None
    ) -> Self:
        """Refuse a model that trees cannot be added to."""
        if not (
            isinstance(predictor, TreeEnsemble | Blend)
            and LINKS[predictor.link].is_for_classes == bool(target.classes)
        ):
            raise refusal("is not a boosted model, whose raw scores more trees could add to")
        if schema.text_names:
            raise refusal(
                f"has learnt from the text in {quote_some(schema.text_names)}, so on rows that it "
                "has seen, new trees would trust the text too much; fit from the start instead"
            )
        if isinstance(predictor, TreeEnsemble) and predictor.divisor != 1:
            predictor = replace(predictor.rescaled(1 / predictor.divisor), divisor=1.0)
        return cls(schema, target, predictor, objective)

    def encode(self, learner: Learner, X: Any, y: Any, sample_weight: Any) -> TrainingSet:
        """What `encode_training_set` does, but with this model's columns and classes."""
        if isinstance(learner, Classifier) != bool(self.target.classes):
            name = type(learner).__name__
            raise refusal(f"is a {self.target.task} model, which a {name} cannot continue")
        if self.target.classes:
            learner.classes_ = np.array(self.target.classes)
        schema, n_columns = self.schema.features_only, len(self.schema.columns)
        learner.n_features_in_ = n_columns
        if is_frame(X):
            self._check_names(X)
            learner.feature_names_in_ = np.array(schema.names, object)
        elif (shape := np.shape(X))[1:] != (n_columns,):
            raise refusal(f"has {n_columns} columns, but X has the shape {shape}")
        is_imported = isinstance(self.predictor, ImportedEnsemble)
        is_of_array = not is_imported and schema.columns == Schema.of_array(n_columns).columns
        if is_of_array and not is_frame(X):
            features = encode_features(learner, X)
        else:
            table = frame_to_arrow(X) if is_frame(X) else array_as_table(schema, X)
            schema = _with_new_codes(schema, table)
            features = _encode_known(schema, table)
            learner._schema, learner._parses_arrays = _widened(schema, features.values), True
        features = self.with_missing_as_nan(features)
        try:
            return with_targets(learner, features, y, sample_weight)
        except InputError as error:
            if error.code != "unknown_label":
                raise
            raise refusal(f"has other classes than y: {error.message}") from None

    def with_missing_as_nan(self, features: FeatureMatrix) -> FeatureMatrix:
        """An imported model may take a number as missing, and so will the trees that join it."""
        model = self.predictor
        if not isinstance(model, ImportedEnsemble) or not len(model.missing_features):
            return features
        is_missing = np.isnan(model.tree_inputs(features.values))
        return features.with_values(np.where(is_missing, np.nan, features.values))

    def _check_names(self, X: Any) -> None:
        given = [str(name) for name in getattr(X, "column_names", X.columns)]
        found = match_names([column.name for column in self.schema.inputs], given)
        if absent := [name for name in self.schema.names if name not in found]:
            raise refusal(f"has the columns {quote_some(absent)}, which X lacks")
        if extra := [name for name in given if name not in found.values()]:
            raise refusal(f"lacks the columns {quote_some(extra)}; drop them from X")

    def check_exposure(self, has_exposure: bool) -> None:
        if has_exposure != (self.schema.exposure is not None):
            how = "without an exposure" if has_exposure else "with an exposure"
            raise refusal(f"was fitted {how}, so this fit must be too")

    def objective_choice(self) -> ObjectiveChoice:
        """What a regressor's objective "auto" means when it continues this model."""
        if self.objective is not None:
            return ObjectiveChoice.of({key: self.objective[key] for key in ("name", "params")})
        if self._link != IDENTITY.name:
            raise refusal("does not say what it minimised; set `objective`")
        return SQUARED

    def check_link(self, objective: SecondOrderObjective) -> None:
        if (ours := objective.link.name) != self._link:
            raise refusal(f"has the link {self._link!r}, but this fit's objective has {ours!r}")

    def continued(self, more: TreeEnsemble, data: TrainingSet) -> TreeEnsemble | Blend:
        """One model with these rounds too. A floor at zero stays while no target is below it."""
        model = self.predictor
        if model.link == NON_NEGATIVE.name and data.targets.min() < 0:
            model = replace(model, link=IDENTITY.name)
        return model.continued(more)

    @property
    def _link(self) -> str:
        link = self.predictor.link
        return IDENTITY.name if link == NON_NEGATIVE.name else link


def _with_new_codes(schema: Schema, table: pa.Table) -> Schema:
    """Add the codes that an imported model's file omits. Its splits treat them as before."""
    if not any(column.matching == "codes" for column in schema.columns):
        return schema
    columns, spelled = list(schema.columns), match_names(schema.names, table.column_names)
    for index, (column, encoder) in enumerate(zip(schema.columns, schema.encoders, strict=True)):
        if isinstance(encoder, CodeEncoder):
            cells = DistinctCells.of(table[spelled[column.name]]).cells
            new = {str(as_code(c)) for c in cells if encoder.encode_cell(c) == UNSEEN_CATEGORY}
            categories = [*column.categories, *sorted(new, key=int)]
            columns[index] = column.model_copy(update={"categories": categories})
    return Schema(columns=columns)


def _encode_known(schema: Schema, table: pa.Table) -> FeatureMatrix:
    features, warnings = schema.encode(table)
    for warning in warnings:
        if warning["code"] == "unseen_category":
            found = warning["message"].partition(", not ")[0]
            advice = "replace it, leave those rows out, or fit from the start"
            raise refusal(f"has no place for a new category, and {found}; {advice}")
    return features


def _widened(schema: Schema, values: Any) -> Schema:
    """The schema without the missing-value and range warnings that the new rows outdate."""
    missing = np.bincount(schema.feature_columns, np.isnan(values).any(axis=0)) > 0
    columns = [
        column.model_copy(update={"has_gaps": column.has_gaps or has_missing, "range": None})
        for column, has_missing in zip(schema.columns, missing.tolist(), strict=True)
    ]
    return Schema(columns=columns)


def refusal(problem: str) -> InputError:
    return InputError("invalid_parameter", f"init_model {problem}")
