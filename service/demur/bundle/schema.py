"""What a bundle takes as input.

Inside Demur a row is flat: every input's values in order, `width` numbers in all. A category
is its position in `categories`, or one past them if it is unknown, and a gap is NaN.
"""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from demur.arrays import Floats
from demur.core.records import Record

Interpolation = Literal["bilinear", "bicubic", "nearest", "lanczos", "box"]


class Input(Record):
    name: str
    dtype: Literal["float32", "int64"]
    shape: tuple[PositiveInt, ...] = Field(description="Of one row, without the batch axis.")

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


class Schema(Record):
    inputs: tuple[Input, ...] = Field(min_length=1)
    features: tuple[str, ...] | None = Field(default=None, description="One for each flat column.")
    whole_numbers: tuple[WholeNumbers, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    imputation: dict[str, float] = Field(default_factory=dict, description="What fills a gap.")
    flags: tuple[str, ...] = Field(default=(), description="Of 0 and 1, or false and true.")
    image: Picture | None = None

    @model_validator(mode="after")
    def _columns_exist(self) -> Self:
        if self.features and not len(self.features) == len(set(self.features)) == self.width:
            raise ValueError(f"features must be {self.width} different names")
        if any(not 0 <= span.start < span.stop <= self.width for span in self.whole_numbers):
            raise ValueError("whole_numbers names columns that don't exist")
        if not {*self.categories, *self.imputation, *self.flags} <= set(self.features or ()):
            raise ValueError("categories, imputation and flags must name features")
        if self.image and [it.shape[:-2] for it in self.inputs] != [(len(self.image.mean),)]:
            raise ValueError("image belongs to one input of channels, height and width")
        return self

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.inputs]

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
        return [at for at, name in enumerate(self.features or ()) if name in self.imputation]

    def column_name(self, column: int) -> str:
        """Also for a column of `filled`."""
        if column >= self.width:
            column = self.imputed_columns[column - self.width]
        if self.features:
            return self.features[column]
        if self.image:
            return self.inputs[0].name
        item, span = self.input_at(column)
        position = np.unravel_index(column - span.start, item.shape)
        return item.name + "".join(f"[{index}]" for index in position)

    def input_at(self, column: int) -> tuple[Input, slice]:
        return next(p for p in zip(self.inputs, self.spans, strict=True) if column < p[1].stop)

    def filled(self, rows: Floats) -> Floats:
        """The rows with their gaps filled, then a flag for each column that may have one."""
        if not self.imputation:
            return rows
        columns = self.imputed_columns
        gaps = np.isnan(rows[:, columns])
        filled = np.hstack([rows, gaps])
        fills = [self.imputation[self.column_name(column)] for column in columns]
        filled[:, columns] = np.where(gaps, fills, rows[:, columns])
        return filled
