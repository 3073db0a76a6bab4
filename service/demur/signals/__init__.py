"""The signals. The gate, the metrics, calibration and the report know them only by name."""

from demur.bundle.manifest import Manifest
from demur.bundle.store import Bundle
from demur.inputs.kind import InputKind
from demur.signals.disagreement import Disagreement
from demur.signals.loss_chance import LossChance
from demur.signals.novelty import Novelty
from demur.signals.risk import Risk
from demur.signals.signal import Signal

SIGNALS: dict[str, type[Signal]] = {
    signal.name: signal for signal in (Disagreement, Risk, LossChance, Novelty)
}


def names_for(manifest: Manifest) -> list[str]:
    """Names the signals that apply to a model, whether or not its bundle can compute them."""
    return [name for name, signal in SIGNALS.items() if signal.applies(manifest)]


def signals_of(bundle: Bundle, kind: InputKind) -> dict[str, Signal]:
    """Makes the signals that a bundle can compute."""
    return {
        name: SIGNALS[name](bundle, kind)
        for name in names_for(bundle.manifest)
        if SIGNALS[name].file in (None, *bundle.files)
    }


def brief_reasons(manifest: Manifest) -> dict[str, str]:
    """Gives a few words for each reason that a model's signals, its head and its rule can give."""
    of_signals = {name: SIGNALS[name].briefly for name in names_for(manifest)}
    return {**of_signals, **manifest.head_type.brief_reasons, **manifest.rule_type.brief_reasons}
