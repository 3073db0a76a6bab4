"""The measurements of `demur bench`, which import too much for the command's own module."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from demur.bundle import repository, store
from demur.engine.choices import EngineOptions
from demur.errors import BundleError, ProviderError
from demur.pipeline.ensemble import Ensemble


def measure(
    model: Path, ways: Iterable[EngineOptions], batch: int, seconds: float
) -> dict[str, Any]:
    """Times a model in each of these ways, and says why any of them is unavailable."""
    directory = repository.current(model)
    store.read(directory)  # a damaged file is no provider's fault
    results = []
    unavailable = []
    for options in ways:
        try:
            results.append(_measure(Ensemble(directory, options), batch, seconds))
        except (ProviderError, BundleError) as error:
            unavailable.append(str(error))
    if not results:
        raise ProviderError(unavailable[0])
    return {"batch": batch, "results": results, "unavailable": list(dict.fromkeys(unavailable))}


def _measure(ensemble: Ensemble, batch: int, seconds: float) -> dict[str, Any]:
    sample = ensemble.sample_batch
    lone_row = sample.take(slice(1))
    all_rows = sample.take([row % sample.row_count for row in range(batch)])
    one = _times(lambda: ensemble.predict(lone_row).predictions, seconds)
    many = _times(lambda: ensemble.predict(all_rows).predictions, seconds)
    return {
        "provider": ensemble.engine.provider.value,
        "fanout": ensemble.engine.fanout.value,
        "median_ms": 1000 * float(np.median(one)),
        "p99_ms": 1000 * float(np.quantile(one, 0.99)),
        "rows_per_second": batch / float(np.median(many)),
    }


def _times(work: Callable[[], object], seconds: float) -> list[float]:
    """Repeats the work for so many seconds, and at least once."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or not times:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times
