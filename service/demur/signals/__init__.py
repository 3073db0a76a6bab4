"""The signals. The gate, the metrics, calibration and the report know them only by name."""

from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.signals.novelty import Novelty
from demur.signals.signal import Disagreement, LossChance, Risk, Signal

SIGNALS: dict[str, type[Signal]] = {it.name: it for it in (Disagreement, Risk, LossChance, Novelty)}


def names_for(manifest: Manifest) -> list[str]:
    return [name for name, it in SIGNALS.items() if it.applies(manifest)]


def signals_of(bundle: Bundle) -> dict[str, Signal]:
    """Those that it can compute."""
    kinds = (SIGNALS[name] for name in names_for(bundle.manifest))
    return {it.name: it(bundle) for it in kinds if it.file in (None, *bundle.files)}
