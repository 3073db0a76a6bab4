"""Members on GPUs. It times its choices at load, and notices a device that is lost."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout, Provider
from demur.engine.devices import Devices
from demur.engine.session import agree, best_time, resized
from demur.engine.sizes import LONGEST_S, Sizes, ladder
from demur.errors import DemurError, DeviceLostError, InferenceError, ProviderError

_USUAL_ROWS = (1, 16, 256)  # on which fan-outs are compared
_KNOWN_ROWS = 3
_GARBAGE = 0.01  # beyond any rounding, TF32's included
_PATIENCE_S = 30


class GpuEngine:
    quick_rows = 0  # waiting for a device must never hold up the event loop

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.provider, self.members = options.provider, len(graphs)
        self._sample, self._fault = [tensor[:_KNOWN_ROWS] for tensor in sample], ""
        self._devices, self._sizes = self._quickest(graphs, options)
        self.fanout, self.sessions = self._devices.fanout, self._devices.sessions
        self.row_seconds = self._sizes.row_seconds
        self.chosen = Chosen(self._devices.stacked, tuple(self._sizes.kept))
        self._known, self._checks = self._one_by_one(self._devices), 0

    def run(self, tensors: Sequence[Array]) -> Array:
        self.require_device()
        parts, rows, at = [], len(tensors[0]), 0
        try:
            for size in self._sizes.cover(rows):
                own = [tensor[at : at + size] for tensor in tensors]
                padded = own if at + size <= rows else resized(own, size)
                parts.append(self._devices.run(padded)[:, : rows - at])
                at += size
        except InferenceError:
            self.check()  # whether the fault lies with the device, or with these rows
            self.require_device()
            raise
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def check(self) -> None:
        # Another row each time, since a dead device may leave its last answer in place.
        self._checks += 1
        row = self._checks % len(self._sample[0])
        try:
            found = self._known.copy()
            found[:, row : row + 1] = self._devices.run([it[row : row + 1] for it in self._sample])
            if not agree(found, self._known, _GARBAGE):
                self._fault = "It gave a wrong answer for a known row."
        except InferenceError as error:
            self._fault = str(error)

    def require_device(self) -> None:
        since = self._devices.busy_since
        if since and time.monotonic() - since > _PATIENCE_S:
            self._fault = f"It gave no answer within {_PATIENCE_S} seconds."
        if self._fault:
            raise DeviceLostError(f"The {self.provider} device is lost. {self._fault}")

    def _quickest(self, graphs: Sequence[bytes], options: EngineOptions) -> tuple[Devices, Sizes]:
        fanouts = (
            [Fanout.FUSED, Fanout.THREADS] if options.fanout is Fanout.AUTO else [options.fanout]
        )
        found: list[tuple[Devices, Sizes]] = []
        for fanout in fanouts:
            if found and (options.overlapping or len(graphs) == 1):
                break
            try:
                devices = Devices(graphs, self._sample, replace(options, fanout=fanout))
                found.append((devices, self._timed(devices)))
            except (ProviderError, InferenceError):
                if not found and fanout is fanouts[-1]:
                    raise
        return min(found, key=lambda it: _cost(it[1]))

    def _timed(self, devices: Devices) -> Sizes:
        """It also warms each size. One that fails or goes wrong is past the device's limits."""
        if self.provider is Provider.TENSORRT:  # which builds again whenever the range widens
            devices.run(resized(self._sample, max(ladder(self._sample))))
        known, seconds = self._one_by_one(devices), dict[int, float]()
        for size in ladder(self._sample):
            run = functools.partial(devices.run, resized(self._sample, size))
            try:
                expected = known.take(np.arange(size), axis=1, mode="wrap")
                if seconds and not agree(run(), expected, _GARBAGE):
                    break
                seconds[size] = best_time(run)
            except DemurError:
                if not seconds:
                    raise
                break
            if seconds[size] > LONGEST_S:
                break
        return Sizes(seconds)

    def _one_by_one(self, devices: Devices) -> Array:
        rows = range(len(self._sample[0]))
        alone = [devices.run([it[row : row + 1] for it in self._sample]) for row in rows]
        return np.concatenate(alone, axis=1)


def _cost(sizes: Sizes) -> float:
    return math.prod(sizes.seconds(sizes.cover(rows)) for rows in _USUAL_ROWS)
