"""Counters that numpy can update a batch at a time, summed over workers at each scrape.

prometheus_client takes a lock for every observation, which would cost more than a row's answer.
So it only writes the text here.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from demur.arrays import Floats


class Series(msgspec.Struct, frozen=True):
    """A counter has one cell. A histogram has one for each edge, one beyond them, and its sum."""

    name: str
    help: str
    labels: tuple[tuple[str, str], ...]
    edges: tuple[float, ...] = ()
    shown: tuple[float, float] = (0.0, 1e300)  # edges outside this range stay out of the scrape

    @property
    def cells(self) -> int:
        return len(self.edges) + 2 if self.edges else 1


Layout = tuple[Series, ...]
Block = tuple[Layout, Floats]

SECONDS = tuple(float(f"{m}e{power}") for power in range(-4, 2) for m in (1, 2.5, 5))


class Counters:
    """Workers share `directory`. Their files outlive them, so that no counter ever falls."""

    def __init__(self, directory: Path | None = None) -> None:
        self._directory = directory
        self._own: dict[Layout, Floats] = {}
        self._layouts: dict[Path, Layout] = {}

    def block(self, series: Sequence[Series]) -> Floats:
        """The cells of these series, in order. Only the event loop's thread may write to them."""
        layout = tuple(series)
        if layout not in self._own:
            self._own[layout] = self._allocate(layout)
        return self._own[layout]

    def _allocate(self, layout: Layout) -> Floats:
        size = sum(series.cells for series in layout)
        if self._directory is None:
            return np.zeros(size)
        path = self._directory / uuid.uuid4().hex
        cells = np.asarray(np.memmap(path, np.float64, "w+", shape=size))
        # Readers look for the layout, so it appears last, and whole.
        path.with_suffix(".new").write_bytes(msgspec.json.encode(layout))
        path.with_suffix(".new").rename(path.with_suffix(".json"))
        return cells

    def blocks(self) -> Iterator[Block]:
        if self._directory is None:
            yield from list(self._own.items())
            return
        for path in sorted(self._directory.glob("*.json")):
            if path not in self._layouts:
                self._layouts[path] = msgspec.json.decode(path.read_bytes(), type=Layout)
            yield self._layouts[path], np.fromfile(path.with_suffix(""))


def families(blocks: Iterable[Block]) -> Iterator[Metric]:
    totals: dict[Series, Floats] = {}
    for layout, cells in blocks:
        parts = np.split(cells, np.cumsum([series.cells for series in layout])[:-1])
        for series, part in zip(layout, parts, strict=True):
            totals[series] = totals.get(series, 0) + part
    found: dict[str, Metric] = {}
    for series, cells in totals.items():
        kind = "histogram" if series.edges else "counter"
        family = found.setdefault(series.name, Metric(series.name, series.help, kind))
        _add_samples(family, series, cells)
    return iter(found.values())


def _add_samples(family: Metric, series: Series, cells: Floats) -> None:
    labels = dict(series.labels)
    if not series.edges:
        family.add_sample(f"{series.name}_total", labels, cells[0])
        return
    *below, count = np.cumsum(cells[:-1]).tolist()
    for edge, value in zip(series.edges, below, strict=True):
        if series.shown[0] <= edge <= series.shown[1]:
            bound = floatToGoString(edge)  # type: ignore[no-untyped-call]
            family.add_sample(f"{series.name}_bucket", labels | {"le": bound}, value)
    family.add_sample(f"{series.name}_bucket", labels | {"le": "+Inf"}, count)
    family.add_sample(f"{series.name}_count", labels, count)
    family.add_sample(f"{series.name}_sum", labels, cells[-1])


def one_by_one(block: Floats) -> "memoryview[float]":
    """For one cell at a time, a memoryview is several times faster than an array."""
    return memoryview(block)  # type: ignore[arg-type]
