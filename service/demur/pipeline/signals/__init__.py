"""The signals. The gate, the metrics, calibration and the report know them only by name."""

from demur.bundle.store import Bundle
from demur.pipeline.signals.novelty import Novelty
from demur.pipeline.signals.signal import Disagreement, Risk, Signal

SIGNALS: dict[str, type[Signal]] = {it.name: it for it in (Disagreement, Risk, Novelty)}


def signals_of(bundle: Bundle) -> dict[str, Signal]:
    """Those that it can compute."""
    return {name: it(bundle) for name, it in SIGNALS.items() if it.file in (None, *bundle.files)}
