"""Runs one graph on one device, and helps to time runs and to compare their outputs."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from demur.arrays import Array
from demur.engine.choices import EngineOptions, Provider
from demur.engine.graphs import OUTPUT, input_name
from demur.engine.providers import RUNTIME_NAMES, open_session
from demur.errors import InferenceError, cause

_MOST_TIMINGS = 20
_TIMING_BUDGET_S = 0.02
_OUTPUTS = [OUTPUT]
_PROVIDERS = {name: provider.value for provider, name in RUNTIME_NAMES.items()}


class Session:
    """An open graph that holds one member, or several that are fused or stacked."""

    def __init__(
        self,
        graph: bytes,
        members: int,
        options: EngineOptions,
        threads: int = 1,
        *,
        device: int = 0,
        largest: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.members = members
        self.provider = options.provider
        self.runtime = open_session(graph, options.provider, threads, options, device, largest)
        self._names = [input_name(index) for index in range(len(self.runtime.get_inputs()))]

    def run(self, tensors: Sequence[Array]) -> Array:
        """Returns the members' outputs, as (members, rows, values)."""
        try:
            (output,) = self.runtime.run(_OUTPUTS, dict(zip(self._names, tensors, strict=True)))
        except Exception as error:
            raise failure(self.provider, error) from error
        shaped: Array = output.reshape(self.members, len(tensors[0]), -1)
        return shaped

    def nodes(self) -> Counter[str]:
        """Counts the nodes that each provider really got."""
        counts: Counter[str] = Counter()
        for part in self.runtime.get_provider_graph_assignment_info():
            counts[_PROVIDERS.get(part.ep_name, part.ep_name)] += len(part.get_nodes())
        return counts


def failure(provider: Provider, error: Exception) -> InferenceError:
    """Turns the runtime's error into one for the user."""
    return InferenceError(f"A member failed on the provider {provider}: {cause(error)}")


def slice_rows(tensors: Sequence[Array], start: int, count: int) -> list[Array]:
    """Returns a view of up to `count` rows of each input."""
    return [tensor[start : start + count] for tensor in tensors]


def resized(sample: Sequence[Array], rows: int) -> list[Array]:
    """Repeats the sample to fill so many rows. Zeros may be no valid input."""
    return [tensor.take(np.arange(rows), axis=0, mode="wrap") for tensor in sample]


def agree(outputs: Array, expected: Array, tolerance: float = 1e-3) -> bool:
    """Tells whether outputs are equal but for rounding, relative to each value's largest size."""
    scale = np.where(np.isfinite(expected), abs(expected), 0).max(axis=(0, 1))
    return outputs.shape == expected.shape and bool(
        np.isclose(outputs, expected, rtol=0, atol=tolerance * scale, equal_nan=True).all()
    )


def best_time(work: Callable[[], object]) -> float:
    """Returns the least of a few timings in seconds, because noise only adds."""
    timings: list[float] = []
    while len(timings) < 2 or (len(timings) < _MOST_TIMINGS and sum(timings) < _TIMING_BUDGET_S):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return min(timings)
