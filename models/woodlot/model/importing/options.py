"""`ImportOptions`: what a LightGBM or XGBoost file may leave unsaid."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from woodlot.base.errors import InputError, did_you_mean
from woodlot.schema import Label
from woodlot.schema.cells import cell_text, counted
from woodlot.schema.tables import match_names

_Name = Annotated[str, Field(min_length=1, max_length=1000)]
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class ImportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    target: _Name | None = Field(None, description="The name of the target column. By default `y`.")
    classes: list[Label] | None = Field(
        None, description="The labels of the classes 0, 1, 2 and so on, as in `classes_`."
    )
    positive_class: Label | None = Field(
        None, description="Of two classes. By default the second, as in LightGBM and XGBoost."
    )
    columns: list[_Name] | None = Field(
        None, description="The names of all the features, in the order of training."
    )
    categories: dict[str, list[Label]] | None = Field(
        None, description="For a column, the categories of the codes 0, 1, 2 and so on."
    )
    missing: float | None = Field(
        None,
        ge=-_FLOAT32_MAX,
        le=_FLOAT32_MAX,
        description="XGBoost's `missing`, if it was not NaN. 0 for a model of a sparse matrix.",
    )
    iterations: int | None = Field(
        None, ge=1, description="How many boosting rounds to keep, from the first."
    )

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """Validate keyword arguments, which may hold NumPy's and pandas' types."""
        try:
            return cls.model_validate(_plain(fields))
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            hint = "" if name in cls.model_fields else did_you_mean(name, cls.model_fields)
            raise invalid_option(name, f"is invalid: {problem['msg']}{hint}") from None

    @property
    def given(self) -> list[str]:
        return [name for name in ImportOptions.model_fields if getattr(self, name) is not None]

    def column_names(self, in_file: list[str]) -> list[str]:
        if self.columns is None:
            return in_file
        if len(self.columns) != len(in_file):
            problem = f"has {counted(len(self.columns), 'name')}, but the model has"
            raise invalid_option("columns", f"{problem} {counted(len(in_file), 'feature')}")
        if len(set(self.columns)) < len(in_file):
            raise invalid_option("columns", "has a name twice")
        given_as = match_names(in_file, self.columns)
        for position, name in enumerate(in_file):
            if given_as.get(name, self.columns[position]) != self.columns[position]:
                problem = f"moves {name!r:.60}, which the file has at position {position}"
                raise invalid_option("columns", f"{problem}; keep the order of training")
        return self.columns

    def categories_by_feature(self, columns: list[str]) -> dict[int, list[str]]:
        given = self.categories or {}
        spellings = match_names(given, columns)
        positions = {name: position for position, name in enumerate(columns)}
        for name, values in given.items():
            if name not in spellings:
                hint = did_you_mean(name[:100], columns)
                raise invalid_option("categories", f"names {name!r:.60}, which is no column{hint}")
            if not values or len(set(category_names(values))) < len(values):
                raise invalid_option("categories", f"needs distinct values for {name!r:.60}")
        return {positions[spellings[name]]: category_names(each) for name, each in given.items()}


def category_names(values: Sequence[Any]) -> list[str]:
    return [value if isinstance(value, str) else cell_text(value) for value in values]


def check_order(option: str, given: Sequence[Any], in_file: Sequence[Any]) -> None:
    """Refuse the file's own labels in another order, which would change what each code means."""
    given, in_file = category_names(given), category_names(in_file)
    if given != in_file and set(given) == set(in_file):
        problem = f"has another order than the file, whose order is {in_file!r:.200}"
        raise invalid_option(option, f"{problem}; keep that order")


def invalid_option(name: str, problem: str) -> InputError:
    return InputError("invalid_field", f"`{name}` {problem}")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
