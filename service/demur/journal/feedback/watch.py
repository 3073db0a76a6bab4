"""What live rows and outcomes have shown about a version, or about one of its subgroups."""

import msgspec

from demur.pipeline.drift import Drift

_MEMORY = 1000


class Rate(msgspec.Struct):
    """A plain mean of the first thousand values. After that, old ones fade."""

    count: int = 0
    value: float | None = None

    def forget(self, value: float) -> None:
        """Takes back a value that belongs to another rate."""
        known, self.count = self.value or 0.0, max(self.count - 1, 0)
        step = (known - value) / min(self.count or 1, _MEMORY)
        self.value = min(max(known + step, 0.0), 1.0) if self.count else None

    def observe(self, value: float, instead_of: float | None = None) -> None:
        known = self.value or 0.0
        self.count += instead_of is None
        step = value - (known if instead_of is None else instead_of)
        self.value = min(max(known + step / min(self.count, _MEMORY), 0.0), 1.0)


class Watch(msgspec.Struct):
    coverage: Rate = msgspec.field(default_factory=Rate)
    error: Rate = msgspec.field(default_factory=Rate)
    # With a positive class: of its rows, the share that reached someone as positive or as a
    # case, and of the others, the share not acted on in error.
    sensitivity: Rate = msgspec.field(default_factory=Rate)
    specificity: Rate = msgspec.field(default_factory=Rate)
    drift: Drift = msgspec.field(default_factory=Drift)
    # Counts up each time that a server makes a version of the model its live one. 0 for never.
    live_turn: int = 0
