"""The options for reading a file, and the report of how it was read."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator

ColumnType: TypeAlias = Literal["number", "boolean", "category", "datetime", "time", "text"]
DecimalMark: TypeAlias = Literal[".", ","]

NO_DELIMITER = "\x1f"
"""The delimiter of a one-column file: the ASCII unit separator, which text does not contain."""


class ReadOptions(BaseModel):
    """Each option overrides something that is otherwise detected from the file."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    sheet: str | None = Field(None, description="A workbook's sheet: its name, or its number.")
    delimiter: str | None = Field(None, description="The character between cells, or `tab`.")
    encoding: str | None = Field(None, description="A text encoding, such as `cp1252`.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is the first of February.")
    header_row: int | None = Field(
        None, ge=0, description="The line of the column names, counted from 1; 0 if there is none."
    )
    header_lines: int | None = Field(
        None, ge=1, le=20, description="How many lines the header takes. The first has the names."
    )
    quotes: bool | None = Field(
        None, description='Whether " encloses cells. If false, it is a character like any other.'
    )
    keep_all_rows: bool | None = Field(
        None, description="Whether blank rows, totals, units and notes under the header are rows."
    )
    missing: list[str] | None = Field(None, description="Spellings that mark a missing value.")
    types: dict[str, ColumnType] | None = Field(None, description="Types by column name.")

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'
        ):
            raise ValueError("give one ASCII character other than a quote or line end, or 'tab'")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            if encoding is not None:
                "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding; try utf-8 or cp1252") from None
        return encoding


class Reading(BaseModel):
    """How a source was read. A field is null where the format has no such thing."""

    format: Literal["csv", "json", "jsonl", "xlsx", "xls", "xlsb", "ods", "parquet", "arrow"]
    compression: Literal["gzip", "zip"] | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    header_lines: int | None = Field(None, exclude_if=lambda lines: lines is None)
    """Set only if the header has more than one line."""
    escape: str | None = Field(None, exclude_if=lambda escape: escape is None)
    """Set only if quotes inside cells were escaped with a backslash."""

    @property
    def is_workbook(self) -> bool:
        return self.format in ("xlsx", "xls", "xlsb", "ods")

    def as_options(self, options: ReadOptions) -> ReadOptions:
        """Options that reproduce this reading, even if a later release would detect another."""
        found = self.model_dump(include={"sheet", "encoding", "delimiter", "header_row"})
        found["header_lines"] = self.header_lines or 1
        found["quotes"] = None if self.escape else options.quotes is not False
        if self.format == "csv" and self.delimiter is None:
            found["delimiter"] = NO_DELIMITER
        return options.model_copy(update=found)
