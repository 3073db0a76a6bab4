"""What the cells of a counter or a histogram mean, and how Prometheus is shown them."""

from collections.abc import Iterable, Iterator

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
