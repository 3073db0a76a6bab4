"""`demur thresholds`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from demur.cli.options import ModelPath, Who, Why
from demur.errors import GateError
from demur.people import at_terminal

log = logging.getLogger("demur")


def thresholds(
    model: ModelPath,
    why: Why,
    values: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=X", help="Such as risk.reduce=0.2 or cuts.rule-out=0.1."),
    ] = None,
    gate: Annotated[Path | None, Option(help="A gate.toml, in place of every threshold.")] = None,
    subgroup: Annotated[str | None, Option(metavar="NAME", help="Only for this one.")] = None,
    who: Who = None,
) -> None:
    """Change thresholds without labelled rows, and write the next version."""
    from demur.bundle import rollout, store
    from demur.bundle.gate_file import read_gate
    from demur.cli.inspect import show_written
    from demur.offline import new_thresholds

    if not (values or gate):
        raise GateError("Say what changes, with --set or --gate. `demur inspect` shows the gate.")
    named = dict(map(new_thresholds.read_value, values or ()))
    if len(named) < len(values or ()):
        raise GateError("--set names one threshold twice.")
    wanted = new_thresholds.Wanted(read_gate(gate), named, subgroup)
    written = new_thresholds.write(model, wanted, at_terminal(who), why)
    show_written(written)
    print(f"\nTo serve it, run: demur promote {written}")
    change, promoted = store.read_manifest(written).change, rollout.read(written.parent)
    assert change
    if promoted is None:
        log.warning(
            "No version has been promoted, so a server that starts or restarts takes this one. To "
            "prevent that, promote the version that is live."
        )
    elif str(promoted.version) != change.of_version:
        log.warning(
            "This builds on version %s, and the promoted one is %d.",
            change.of_version,
            promoted.version,
        )
    warn_of_lost_promise(written)


def warn_of_lost_promise(version: Path) -> None:
    from demur.bundle import store

    if (change := store.read_manifest(version).change) and change.lost_promise:
        log.warning(
            "Thresholds were changed by hand, so this version has lost a promise, which no breaker "
            "watches now: %s To get it back, run `demur calibrate`.",
            change.lost_promise,
        )
