"""Sizes the runs of rows that differ in length, from what was timed on a sample of one length."""

from collections.abc import Sequence

from demur.arrays import Array


class SampleLength:
    """The length at which an engine was timed. `axes` is as in `EngineOptions.steps_axes`."""

    def __init__(self, sample: Sequence[Array], axes: Sequence[int | None]) -> None:
        self._axes = axes
        self._steps = self._steps_of(sample)

    def stretch(self, tensors: Sequence[Array]) -> float:
        """Says how many times as long as the sample's these rows are."""
        return self._steps_of(tensors) / self._steps

    def rows_at_once(self, tensors: Sequence[Array], of_sample: int) -> int:
        """Counts the rows that take no more memory than so many of the sample's.

        Attention needs memory by the square of the length.
        """
        return max(int(of_sample / max(self.stretch(tensors), 1) ** 2), 1)

    def _steps_of(self, tensors: Sequence[Array]) -> int:
        pairs = zip(tensors, self._axes, strict=False)
        return max(
            (tensor.shape[1 + axis] for tensor, axis in pairs if axis is not None), default=1
        )
