"""What a bundle takes as input.

Columns are counted along a flat row, which has every input's values in order, `width` in all.
"""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from demur.arrays import Floats
from demur.core.records import Record
from demur.errors import listed

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos", "box"]

_OF_A_TABLE = ("features", "whole_numbers", "categories", "imputation", "flags")
# How a grey DICOM file's values become brightness: by a rule, or by centres and widths.
WindowRule = Literal["own", "min-max", "full-range"]
Windowing = WindowRule | tuple[tuple[float, PositiveFloat], ...]

MOST_STEPS = 4096  # in a sequence, unless export finds a reason for another limit
MOST_CHARACTERS = 100_000  # in a text


class Input(Record):
    """One tensor that the members take."""

    name: str
    dtype: Literal["float32", "int64"]
    shape: tuple[PositiveInt, ...] = Field(description="Of one row, without the batch axis.")
    steps_axis: NonNegativeInt | None = Field(
        default=None,
        description="The axis along which rows differ in length. `shape` has an example's there.",
    )

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class WholeNumbers(Record):
    """Flat columns from `start` up to `stop` take whole numbers from `low` to `high`."""

    start: int
    stop: int
    low: int
    high: int
    is_id: bool = Field(description="Whether a member looks these up in a table.")


class Picture(Record):
    """How a file becomes the one input, whose shape is (channels, height, width)."""

    resize: tuple[PositiveInt, ...] = Field(
        max_length=2, description="Before the middle is cut out: the shorter side, or both."
    )
    border: bool = Field(
        default=False, description="Whether `resize` is the longer side, with the mean around it."
    )
    interpolation: Interpolation
    mean: tuple[float, ...]  # by channel, of values from 0 to 1
    std: tuple[PositiveFloat, ...]
    crop_rounds_down: bool = Field(
        default=False, description="Whether the crop's corner is rounded as in transformers."
    )
    window: Windowing = Field(default="own", description="One window, or one for each channel.")
    allow_burned_in: bool = Field(default=False, description="Text, in a DICOM file.")


class Steps(Record):
    """How sequences of any length become the one input, whose shape is (steps, channels)."""

    channels: tuple[str, ...] = Field(min_length=1)
    gaps: tuple[str, ...] = Field(default=(), description="The channels that may have them.")
    padded: bool = Field(default=False, description="Whether members also take rows' lengths.")
    fewest: PositiveInt = 1
    most: PositiveInt = MOST_STEPS
    sequence_column: str | None = Field(default=None, description="Of a long table.")
    step_column: str | None = None

    @model_validator(mode="after")
    def _channels_exist(self) -> Self:
        if len(set(self.channels)) < len(self.channels) or not {*self.gaps} <= {*self.channels}:
            raise ValueError("channels must be different names, and gaps must be among them")
        return self


class Text(Record):
    """How a text becomes the last input, which holds the ids from the bundle's tokenizer."""

    most_tokens: PositiveInt = Field(description="With the special ones. A longer text is held.")
    pad_id: NonNegativeInt
    splits_special_tokens: bool = Field(
        default=False, description="Whether a text that spells one, such as [SEP], gets plain ones."
    )


class Schema(Record):
    """The members' inputs, and what an input kind needs to know to read rows for them."""

    inputs: tuple[Input, ...] = Field(min_length=1)
    features: tuple[str, ...] | None = Field(default=None, description="One for each flat column.")
    whole_numbers: tuple[WholeNumbers, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    imputation: dict[str, float] = Field(default_factory=dict, description="What fills a gap.")
    flags: tuple[str, ...] = Field(default=(), description="Of 0 and 1, or false and true.")
    image: Picture | None = None
    steps: Steps | None = None
    text: Text | None = None
    kind: str | None = Field(default=None, description="Where the other fields don't tell it.")
    beside: bool = Field(
        default=False,
        description="Whether the first input is a table's row, beside a picture or a sequence.",
    )

    @model_validator(mode="after")
    def _columns_exist(self) -> Self:
        width = self.inputs[0].size if self.beside else self.width
        if self.beside and not (self.features and self.inputs[1:]):
            raise ValueError("beside needs features, and a second input")
        if self.features and not len(self.features) == len(set(self.features)) == width:
            raise ValueError(f"features must be {width} different names")
        if any(not 0 <= span.start < span.stop <= width for span in self.whole_numbers):
            raise ValueError("whole_numbers names columns that don't exist")
        if not {*self.categories, *self.imputation, *self.flags} <= set(self.features or ()):
            raise ValueError("categories, imputation and flags must name features")
        return self

    def with_values(self, table: "Schema") -> "Schema":
        """Returns the schema of rows that have a table's values beside what this one describes."""
        of_table = {name: getattr(table, name) for name in _OF_A_TABLE}
        inputs = (*table.inputs, *self.inputs)
        return Schema.model_validate(
            self.model_dump() | of_table | {"inputs": inputs, "beside": True}
        )

    def of_values(self) -> "Schema":
        """Returns the table's part of such a schema."""
        return Schema(inputs=self.inputs[:1], **{name: getattr(self, name) for name in _OF_A_TABLE})

    def without_values(self) -> "Schema":
        """Returns the other part."""
        others = Schema.model_fields.keys() - {*_OF_A_TABLE, "inputs", "beside"}
        return Schema(inputs=self.inputs[1:], **{name: getattr(self, name) for name in others})

    def misread_lists(self, earlier: "Schema") -> str | None:
        """Says why a row that is sent as a list for the earlier schema would be misread, if so."""
        pairs = [(earlier.features or (), self.features or ()), (earlier.channels, self.channels)]
        for before, after in pairs:
            if len(before) != len(after):
                continue  # a list of another length is refused as it comes
            if any(old != new and new in before for old, new in zip(before, after, strict=True)):
                return (
                    f"It takes {listed(after, 30)} in place of {listed(before, 30)}, so a caller "
                    "that sends its values as a list or a tensor would get wrong answers."
                )
        return None

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.inputs]

    @property
    def channels(self) -> tuple[str, ...]:
        return self.steps.channels if self.steps else ()

    @property
    def value_names(self) -> tuple[str, ...]:
        """The features, the channels and the text, which a table has as columns."""
        return (*(self.features or ()), *self.channels, *filter(None, [self.text_column]))

    @property
    def text_column(self) -> str | None:
        return self.inputs[-1].name if self.text else None

    @property
    def sequence_input(self) -> str | None:
        """Names the input that holds the `steps`, if there are any."""
        varying = (item.name for item in self.inputs if item.steps_axis is not None)
        return next(varying) if self.steps else None

    @property
    def most_step_values(self) -> int:
        """Counts the values of the longest sequence, which `width` knows nothing of."""
        return self.steps.most * len(self.steps.channels) if self.steps else 0

    @cached_property
    def width(self) -> int:
        return sum(item.size for item in self.inputs)

    @cached_property
    def spans(self) -> list[slice]:
        """Each input's columns."""
        stops = np.cumsum([item.size for item in self.inputs]).tolist()
        return [
            slice(stop - item.size, stop) for item, stop in zip(self.inputs, stops, strict=True)
        ]

    @cached_property
    def imputed_columns(self) -> list[int]:
        return [
            column for column, name in enumerate(self.features or ()) if name in self.imputation
        ]

    def column_name(self, column: int) -> str:
        """Names a column of a flat row, or of one that is `filled`."""
        if column >= self.width:
            column = self.imputed_columns[column - self.width]
        if self.features and column < len(self.features):
            return self.features[column]
        item, span = self.input_at(column)
        position = np.unravel_index(column - span.start, item.shape)
        return item.name + "".join(f"[{index}]" for index in position)

    def input_at(self, column: int) -> tuple[Input, slice]:
        """Returns the input to which a column belongs, with all of that input's columns."""
        pairs = zip(self.inputs, self.spans, strict=True)
        return next((item, span) for item, span in pairs if column < span.stop)

    def filled(self, rows: Floats) -> Floats:
        """Fills the gaps of flat rows, and adds a flag for each column that may have one."""
        if not self.imputation:
            return rows
        columns = self.imputed_columns
        gaps = np.isnan(rows[:, columns])
        filled = np.hstack([rows, gaps])
        fills = [self.imputation[self.column_name(column)] for column in columns]
        filled[:, columns] = np.where(gaps, fills, rows[:, columns])
        return filled
