"""This checkout's server over another's, on each load of the serving benchmark and with a journal.

Run: python -m benchmarks.serving.against CHECKOUT
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import harness
from benchmarks.serving.__main__ import LOADS, check, rows_per_second
from benchmarks.serving.contenders import Contender, demur_server

_HERE = Path(__file__).parents[2]


def export_with(checkout: Path, out: Path) -> None:
    """The other checkout writes the bundle, since it may be too old to read one from this."""
    program = "import sys; from benchmarks import workload as w; w.bundle(w.weights(), sys.argv[1])"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["service", "exporter"])}
    subprocess.run([sys.executable, "-c", program, out], cwd=checkout, env=env, check=True)


def server_of(checkout: Path, models: Path, journal: Path | None) -> Contender:
    env: dict[str, object] = {"PYTHONPATH": checkout.absolute() / "service"}
    if journal:
        env["DEMUR_JOURNAL"] = f"sqlite:///{journal}"
    return replace(demur_server(models), env=env)


def compare(other: Path, scratch: Path, with_journal: bool, rounds: int, seconds: int) -> list[str]:
    """Returns, for each load, the ratio of the two servers' rates over the rounds."""
    servers = {
        name: server_of(checkout, scratch / "models", scratch / name if with_journal else None)
        for name, checkout in (("this", _HERE), ("other", other))
    }
    ratios = defaultdict(list)
    with ExitStack() as running:
        for server in servers.values():
            running.enter_context(harness.started(server.command, server.env, scratch))
            check(server)
        for turn in range(rounds):
            # Whichever goes second may find the machine in another state, so they take turns.
            order = ("this", "other") if turn % 2 else ("other", "this")
            for load in LOADS:
                rates = {
                    name: rows_per_second(servers[name], load, seconds, turn) for name in order
                }
                ratios[load].append(rates["this"] / rates["other"])
    return [harness.spread(ratios[load]) for load in LOADS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="an earlier clone of this repository")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=int, default=2, help="for each server in each round")
    options = parser.parse_args()
    lines = []
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        export_with(options.checkout, scratch / "models/bench")
        for name, with_journal in (("No journal", False), ("SQLite journal", True)):
            cells = compare(
                options.checkout, scratch, with_journal, options.rounds, options.seconds
            )
            lines.append([name, *cells])
    print(harness.table(["This checkout / the other", *map(str, LOADS)], lines))


if __name__ == "__main__":
    main()
