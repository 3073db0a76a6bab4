"""One graph, open on one device."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.engine.choices import EngineOptions, Provider
from demur.engine.graphs import OUTPUT, input_name
from demur.engine.providers import RUNTIME_NAMES, open_session
from demur.errors import InferenceError, cause

_OUTPUTS = [OUTPUT]
_PROVIDERS = {name: provider.value for provider, name in RUNTIME_NAMES.items()}


class Session:
    def __init__(
        self, graph: bytes, members: int, options: EngineOptions, threads: int = 1, **extra: Any
    ) -> None:
        self.members, self.provider = members, options.provider
        self.runtime = open_session(graph, options.provider, threads, options, **extra)
        self._names = [input_name(index) for index in range(len(self.runtime.get_inputs()))]

    def run(self, tensors: Sequence[Array]) -> Array:
        """(members, rows, values)"""
        try:
            (output,) = self.runtime.run(_OUTPUTS, dict(zip(self._names, tensors, strict=True)))
        except Exception as error:
            raise failure(self.provider, error) from error
        shaped: Array = output.reshape(self.members, len(tensors[0]), -1)
        return shaped

    def nodes(self) -> Counter[str]:
        """How many nodes each provider really got."""
        counts: Counter[str] = Counter()
        for part in self.runtime.get_provider_graph_assignment_info():
            counts[_PROVIDERS.get(part.ep_name, part.ep_name)] += len(part.get_nodes())
        return counts


def failure(provider: Provider, error: Exception) -> InferenceError:
    return InferenceError(f"A member failed on the provider {provider}: {cause(error)}")


def resized(sample: Sequence[Array], rows: int) -> list[Array]:
    """Real rows over again, since zeros may be no valid input."""
    return [tensor.take(np.arange(rows), axis=0, mode="wrap") for tensor in sample]


def agree(outputs: Array, expected: Array, tolerance: float = 1e-3) -> bool:
    """But for rounding, which is judged against the largest that each value gets."""
    scale = np.where(np.isfinite(expected), abs(expected), 0).max(axis=(0, 1))
    return outputs.shape == expected.shape and bool(
        np.isclose(outputs, expected, rtol=0, atol=tolerance * scale, equal_nan=True).all()
    )


def best_time(work: Callable[[], object]) -> float:
    """The least of a few timings, because noise only adds."""
    best, spent, runs = math.inf, 0.0, 0
    while runs < 2 or (runs < 20 and spent < 0.02):
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        best, spent, runs = min(best, seconds), spent + seconds, runs + 1
    return best
