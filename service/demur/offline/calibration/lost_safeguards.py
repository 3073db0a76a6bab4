"""The safeguards that a version had and its successor lacks."""

from collections.abc import Iterator

from demur.bundle.manifest import Manifest
from demur.errors import listed
from demur.pipeline.names import loose


def lost_safeguards(old: Manifest, new: Manifest, gate_given: bool) -> Iterator[str]:
    if old.gate_source == "given" and not gate_given:
        yield "The gate that was given is replaced. To keep it, pass --gate again."
    gates = [old.gate, *(it.gate for it in old.subgroups)]
    had = {signal: limits for gate in gates for signal, limits in gate.items()}
    dropped = [
        f"{signal}: {', '.join(lost)}"
        for signal, limits in had.items()
        if (lost := [it for it in limits if it not in new.gate.get(signal, {})])
    ]
    if dropped and gate_given:
        yield (
            f"The new gate drops these thresholds: {'; '.join(dropped)}. Rows that only they held "
            "back will now be acted on. To keep them, add them to --gate."
        )
    for name in ("max_error", "sensitivity", "specificity"):
        if getattr(old.promise, name, None) and not getattr(new.promise, name, None):
            what = "drops a part of the promise" if new.promise else "makes no promise"
            yield f"The new version {what}. To keep it, pass --{name.replace('_', '-')} again."
    if old.positive is not None and new.positive is None:
        yield "The new label is the likeliest class. To keep a cut, pass --positive again."
    if old.edge is not None and new.edge is None:
        yield "The new version gives no direction or position. Pass --edge again."
    if old.noise_curves and not new.noise_curves:
        yield "The new version has the same noise for every row. Pass --fit-noise again."
    kept = new.promise.max_miss if new.promise else {}
    if old.promise and (classes := [it for it in old.promise.max_miss if it not in kept]):
        yield f"The new version doesn't bound misses of {listed(classes)}. Pass --max-miss again."
    known = list(map(loose, [*new.context_columns, *old.amounts]))
    if lost := [it for it in old.context_columns if loose(it) not in known]:
        yield (
            f"The new version takes no account of {listed(lost)}. Pass --by, --time-column or "
            "--group-column again."
        )
    before, after = (bool(it.calibration and it.calibration.per_class) for it in (old, new))
    if before and not after:
        yield "The new label sets don't cover each class. Pass --per-class again."
