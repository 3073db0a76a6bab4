"""What the cells of a counter or a histogram mean, and how Prometheus is shown them."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from demur.arrays import Floats


class Series(msgspec.Struct, frozen=True):
    """A Prometheus counter, or a histogram if it has `edges`, with its labels.

    A counter has one cell. A histogram has one for each edge, one beyond them, and one for its sum.
    """

    name: str
    help: str
    labels: tuple[tuple[str, str], ...]
    edges: tuple[float, ...] = ()
    shown: tuple[float, float] = (0.0, 1e300)  # edges outside this range stay out of the scrape

    @property
    def cells(self) -> int:
        return len(self.edges) + 2 if self.edges else 1


Layout = tuple[Series, ...]  # series whose cells lie one after another
Block = tuple[Layout, Floats]  # a layout with its cells

# The edges of a histogram of durations, from 0.1 ms to 50 s.
SECONDS = tuple(float(f"{step}e{power}") for power in range(-4, 2) for step in (1, 2.5, 5))


def families(blocks: Iterable[Block]) -> Iterator[Metric]:
    """Sums each series over the blocks, and returns them as Prometheus's metric families."""
    totals: dict[Series, Floats] = {}
    for layout, cells in blocks:
        parts = np.split(cells, np.cumsum([series.cells for series in layout])[:-1])
        for series, part in zip(layout, parts, strict=True):
            totals[series] = totals.get(series, 0) + part
    by_name: dict[str, Metric] = {}
    for series, cells in totals.items():
        kind = "histogram" if series.edges else "counter"
        family = by_name.setdefault(series.name, Metric(series.name, series.help, kind))
        _add_samples(family, series, cells)
    return iter(by_name.values())


def _add_samples(family: Metric, series: Series, cells: Floats) -> None:
    labels = dict(series.labels)
    if not series.edges:
        family.add_sample(f"{series.name}_total", labels, cells[0])
        return
    *below, count = np.cumsum(cells[:-1]).tolist()
    lowest, highest = series.shown
    for edge, value in zip(series.edges, below, strict=True):
        if lowest <= edge <= highest:
            bound = floatToGoString(edge)  # type: ignore[no-untyped-call]
            family.add_sample(f"{series.name}_bucket", labels | {"le": bound}, value)
    family.add_sample(f"{series.name}_bucket", labels | {"le": "+Inf"}, count)
    family.add_sample(f"{series.name}_count", labels, count)
    family.add_sample(f"{series.name}_sum", labels, cells[-1])
