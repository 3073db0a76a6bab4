"""Runs members on GPUs. It times its choices at load, and notices a device that is lost."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from demur.arrays import Array
from demur.engine.batch_sizes import LONGEST_BATCH_S, BatchSizes, candidate_sizes
from demur.engine.choices import Chosen, EngineOptions, Fanout, Provider
from demur.engine.devices import Devices
from demur.engine.engine import Engine
from demur.engine.lengths import SampleLength
from demur.engine.session import agree, best_time, resized, slice_rows
from demur.errors import DemurError, DeviceLostError, InferenceError, ProviderError

_USUAL_ROWS = (1, 16, 256)  # the batches on which fan-outs are compared
_KNOWN_ROWS = 3
_GARBAGE = 0.01  # a difference beyond any rounding, TF32's included
_PATIENCE_S = 30


class _TimedFanout(NamedTuple):
    devices: Devices
    sizes: BatchSizes

    def cost(self) -> float:
        """Multiplies the times of the usual batches, so that small ones count as much as large."""
        return math.prod(self.sizes.seconds(self.sizes.cover(rows)) for rows in _USUAL_ROWS)


class GpuEngine(Engine):
    """Pads or cuts each batch to the few sizes that were timed at load."""

    quick_rows = 0  # waiting for a device must never hold up the event loop

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.provider = options.provider
        self.members = len(graphs)
        self._sample = slice_rows(sample, 0, _KNOWN_ROWS)
        self._length = SampleLength(sample, options.steps_axes)
        self._fault = ""  # why the device counts as lost
        self._checks = 0

        self._devices, self._sizes = self._quickest_fanout(graphs, options)
        self.fanout = self._devices.fanout
        self.sessions = self._devices.sessions
        self.row_seconds = self._sizes.row_seconds
        self.chosen = Chosen(stacked=self._devices.stacked, batch_sizes=tuple(self._sizes.kept))
        self._known_outputs = self._run_row_by_row(self._devices)

    def run(self, tensors: Sequence[Array]) -> Array:
        self.require_device()
        rows = len(tensors[0])
        most_rows = self._length.rows_at_once(tensors, self._sizes.kept[-1])
        outputs = []
        start = 0
        try:
            for size in self._sizes.cover(rows, most_rows):
                batch = slice_rows(tensors, start, size)
                if start + size > rows:
                    batch = resized(batch, size)
                outputs.append(self._devices.run(batch)[:, : rows - start])
                start += size
        except InferenceError:
            self.check()  # whether the fault lies with the device, or with these rows
            self.require_device()
            raise
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1)

    def check(self) -> None:
        # Another row each time, since a dead device may leave its last answer in place.
        self._checks += 1
        row = self._checks % len(self._sample[0])
        try:
            outputs = self._known_outputs.copy()
            outputs[:, row : row + 1] = self._devices.run(slice_rows(self._sample, row, 1))
            if not agree(outputs, self._known_outputs, _GARBAGE):
                self._fault = "It gave a wrong answer for a known row."
        except InferenceError as error:
            self._fault = str(error)

    def require_device(self) -> None:
        since = self._devices.busy_since
        if since and time.monotonic() - since > _PATIENCE_S:
            self._fault = f"It gave no answer within {_PATIENCE_S} seconds."
        if self._fault:
            raise DeviceLostError(f"The {self.provider} device is lost. {self._fault}")

    def _quickest_fanout(self, graphs: Sequence[bytes], options: EngineOptions) -> _TimedFanout:
        """Loads and times each fan-out that the options allow. It fails only if none loads."""
        fanouts = [options.fanout]
        if options.fanout is Fanout.AUTO:
            fanouts = [Fanout.FUSED, Fanout.THREADS]
        loaded: list[_TimedFanout] = []
        for fanout in fanouts:
            if loaded and (options.overlapping or len(graphs) == 1):
                break
            try:
                devices = Devices(graphs, self._sample, replace(options, fanout=fanout))
                loaded.append(_TimedFanout(devices, self._time_sizes(devices)))
            except (ProviderError, InferenceError):
                if not loaded and fanout is fanouts[-1]:
                    raise
        return min(loaded, key=_TimedFanout.cost)

    def _time_sizes(self, devices: Devices) -> BatchSizes:
        """Warms and times each batch size. One that fails or goes wrong is past the limits."""
        if self.provider is Provider.TENSORRT:  # which builds again whenever the range widens
            devices.run(resized(self._sample, max(candidate_sizes(self._sample))))
        known_outputs = self._run_row_by_row(devices)
        seconds: dict[int, float] = {}
        for size in candidate_sizes(self._sample):
            run = functools.partial(devices.run, resized(self._sample, size))
            try:
                expected = known_outputs.take(np.arange(size), axis=1, mode="wrap")
                if seconds and not agree(run(), expected, _GARBAGE):
                    break
                seconds[size] = best_time(run)
            except DemurError:
                if not seconds:
                    raise
                break
            if seconds[size] > LONGEST_BATCH_S:
                break
        return BatchSizes(seconds)

    def _run_row_by_row(self, devices: Devices) -> Array:
        rows = range(len(self._sample[0]))
        outputs = [devices.run(slice_rows(self._sample, row, 1)) for row in rows]
        return np.concatenate(outputs, axis=1)
