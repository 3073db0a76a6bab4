"""Test-time augmentation: one network becomes many, each with its own fixed view of the input."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from demur.arrays import Array, Floats
from demur.errors import ExportError, quoted
from demur_export.members.member import FreeSteps
from demur_export.members.pytorch import model_code
from demur_export.members.pytorch.adapter import Adapter, Run, Variation
from demur_export.members.pytorch.torch_member import TorchMember

_FLIPS = {"flip": -1, "hflip": -1, "vflip": -2}
_AMOUNTS = {"shift": 1.0, "noise": 0.05}
_FORMS = "flip, vflip, shift[:STEPS], noise[:SHARE] or FILE.py:FUNCTION"

Custom = Callable[[Tensor, np.random.Generator], Tensor]
Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Augmentations:
    """The ways in which the members' views of the input differ."""

    flips: list[int]  # axes
    shift: int  # the most steps or pixels
    noise: float  # as a share of each column's standard deviation
    custom: list[Custom]

    @property
    def usual_members(self) -> int:
        return 8 if self.shift or self.noise or self.custom else 2 ** len(self.flips)


def parse(given: Sequence[object]) -> Augmentations:
    """Reads the augmentations that the user names, or gives as functions."""
    custom: list[Any] = []
    flips = set()
    amounts = dict.fromkeys(_AMOUNTS, 0.0)
    for item in given:
        name, _, amount = str(item).partition(":")
        if callable(item):
            custom.append(item)
        elif item in _FLIPS:
            flips.add(_FLIPS[name])
        elif name in _AMOUNTS and _is_amount(name, amount):
            amounts[name] = float(amount or _AMOUNTS[name])
        elif ".py:" in str(item):
            with model_code.imported(str(item), "`augment=`") as code:
                if code:
                    custom.append(code.factory)
        else:
            raise ExportError(f"`augment=` has {quoted(item)}. Give {_FORMS}.")
    if not given:
        raise ExportError(f'`method="tta"` needs `augment=`: {_FORMS}.')
    return Augmentations(
        flips=sorted(flips), shift=int(amounts["shift"]), noise=amounts["noise"], custom=custom
    )


def augmented_members(
    member: TorchMember, asked: Augmentations, count: int, seed: int, spreads: Floats | None
) -> list[TorchMember]:
    """Makes `count` members from one, of which the first sees the input as it is.

    `spreads` is the unit of noise for each flat column.
    """

    def variation(
        index: int, adapter: Adapter, example: Mapping[str, Array], free_steps: FreeSteps | None
    ) -> Variation:
        if free_steps and (asked.flips or asked.shift or asked.noise):
            raise ExportError(
                "Flips, shifts and noise are drawn for rows of one size, and these vary in length. "
                'Give `augment=` your own function, or use `method="mc-dropout"`.'
            )
        start = 0
        for name, rows in example.items():
            if rows.dtype.kind == "f":
                noise_units = 1.0 if spreads is None else spreads[start : start + rows[0].size]
                steps = _changes(asked, rows.shape[1:], noise_units, seed, index)
                return partial(_vary, name, steps)
            start += rows[0].size
        raise ExportError(f"{member.label} takes only whole numbers, which can't be augmented.")

    views = [
        replace(member, label=f"{member.label}, view {view}", variation=partial(variation, view))
        for view in range(1, count)
    ]
    return [member, *views]


def _vary(name: str, changes: Sequence[Change], run: Run, inputs: dict[str, Tensor]) -> object:
    x = inputs[name]
    for change in changes:
        x = change(x)
    return run(inputs | {name: x})


def _changes(
    asked: Augmentations, shape: tuple[int, ...], spreads: Floats | float, seed: int, index: int
) -> list[Change]:
    """Returns the steps that make the view of the member with this index."""
    is_image = len(shape) > 2 or (len(shape) == 2 and shape[0] == shape[1])
    if (asked.flips and not is_image) or (asked.shift and len(shape) < 2):
        raise ExportError(
            f"Rows have the shape {list(shape)}. Flips are for images, as [3, 32, 32] or [28, 28], "
            "and shifts for those or for [steps, features]. Use noise, or your own function."
        )
    changes: list[Change] = [
        partial(torch.flip, dims=[axis]) for bit, axis in enumerate(asked.flips) if index >> bit & 1
    ]
    if asked.shift:
        axes = (-2, -1) if is_image else (-2,)
        grid = np.indices([2 * asked.shift + 1] * len(axes)).reshape(len(axes), -1).T - asked.shift
        moves = np.random.default_rng(seed).permutation(grid[grid.any(axis=1)])
        for axis, by in zip(axes, moves[(index - 1) % len(moves)], strict=True):
            # The edge repeats, since neither zeros nor the far side need be valid there.
            kept = (torch.arange(shape[axis]) - int(by)).clamp(0, shape[axis] - 1)
            changes.append(partial(torch.index_select, dim=len(shape) + 1 + axis, index=kept))
    if asked.noise:
        noise = np.random.default_rng([seed, index]).normal(size=math.prod(shape)) * spreads
        changes.append(
            partial(torch.add, other=torch.tensor(asked.noise * noise).float().reshape(shape))
        )
    for position, function in enumerate(asked.custom):
        changes.append(partial(_call, function, [seed, index, position]))
    return changes


def _call(function: Custom, seed: list[int], x: Tensor) -> Tensor:
    """Calls the user's function with a fresh generator, so that a member's view never changes."""
    return function(x, np.random.default_rng(seed))


def _is_amount(name: str, text: str) -> bool:
    try:
        amount = float(text or 1)
    except ValueError:
        return False
    return 0 < amount <= 100 and (name != "shift" or amount.is_integer())
