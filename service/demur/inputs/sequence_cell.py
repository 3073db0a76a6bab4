"""What becomes of a sequence that the journal keeps in one cell: a long table, or charts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from demur.bundle.schema import Schema
from demur.core.replies import Reason
from demur.inputs.sequence_novelty import blamed_by
from demur.inputs.steps import from_text


class ChannelView(msgspec.Struct):
    """One of a reviewer's charts."""

    name: str
    values: Sequence[float | None]  # by step
    stands_out: bool
    marked: Sequence[int]  # the steps that a reason names


class SeriesView(msgspec.Struct):
    """What the review page shows in place of the `cell` of that name."""

    cell: str
    channels: Sequence[ChannelView]


def steps_by_name(cell: str, channels: Sequence[str]) -> Iterator[dict[str, float | None]]:
    """Yields each step's values."""
    by_channel = from_text(cell)
    for values in zip(*(by_channel[name] for name in channels), strict=True):
        yield dict(zip(channels, values, strict=True))


def series_view(
    schema: Schema, cells: Mapping[str, Any], reasons: Sequence[Reason]
) -> SeriesView | None:
    """Lays out the sequence among a row's named cells, if it has one."""
    cell = schema.sequence_input
    if cell is None or cell not in cells:
        return None
    by_channel = from_text(cells[cell])
    blamed = list(filter(None, (blamed_by(reason, schema.channels) for reason in reasons)))
    views = []
    for name in schema.channels:
        steps = [step for channel, step in blamed if channel == name]
        marked = [step for step in steps if step is not None]
        views.append(ChannelView(name, by_channel[name], stands_out=bool(steps), marked=marked))
    return SeriesView(cell, views)
