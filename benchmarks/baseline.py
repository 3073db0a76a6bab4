"""This checkout's speed over an earlier commit's, on each load of the serving benchmark.

Run: python -m benchmarks.baseline COMMIT
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import harness
from benchmarks.serving.__main__ import LOADS, Load, check, rows_per_second
from benchmarks.serving.contenders import Contender, demur_server

_THIS_CHECKOUT = Path(__file__).parents[1]
_ROUNDS = 4
_SECONDS = 1


def unpack(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=_THIS_CHECKOUT)
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)


def export_with(checkout: Path, out: Path) -> None:
    """The earlier commit writes the bundle, since it may be too old to read a later one."""
    program = "import sys; from benchmarks import workload as w; w.bundle(w.weights(), sys.argv[1])"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["service", "exporter"])}
    subprocess.run([sys.executable, "-c", program, out], cwd=checkout, env=env, check=True)


@contextmanager
def served(checkout: Path, models: Path, *, with_journal: bool) -> Iterator[Contender]:
    """Starts that checkout's server, checks its numbers, and warms it up on every load."""
    server = demur_server(models)
    with tempfile.TemporaryDirectory() as scratch:
        env = {"PYTHONPATH": str(checkout / "service")}
        if with_journal:
            env["DEMUR_JOURNAL"] = f"sqlite:///{scratch}/journal.db"
        with harness.started(server.command, server.env | env, Path(scratch)):
            check(server)
            for load in LOADS:
                rows_per_second(server, load, _SECONDS, seed=0)
            yield server


def ratios(now: Contender, then: Contender, load: Load) -> Iterator[float]:
    for turn in range(_ROUNDS):
        # Whichever goes second may find the machine in another state, so they take turns.
        order = (now, then) if turn % 2 else (then, now)
        rates = {server.url: rows_per_second(server, load, _SECONDS, turn) for server in order}
        yield rates[now.url] / rates[then.url]


def compare(earlier: Path, models: Path, *, with_journal: bool, starts: int) -> list[str]:
    """Returns each load's median ratio, with its quartiles."""
    by_load: dict[Load, list[float]] = defaultdict(list)
    # One process can be lucky for its whole life, so each pair is started several times.
    for _ in range(starts):
        with (
            served(_THIS_CHECKOUT, models, with_journal=with_journal) as now,
            served(earlier, models, with_journal=with_journal) as then,
        ):
            for load in LOADS:
                by_load[load].extend(ratios(now, then, load))
    quartiles = [statistics.quantiles(by_load[load]) for load in LOADS]
    return [f"{median:.2f} ({low:.2f} to {high:.2f})" for low, median, high in quartiles]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--starts", type=int, default=8, help="of each pair of servers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        earlier = Path(folder)
        models = earlier / "benchmark-models"
        unpack(options.commit, earlier)
        export_with(earlier, models / "bench")
        lines = [
            [name, *compare(earlier, models, with_journal=with_journal, starts=options.starts)]
            for name, with_journal in (("None", False), ("SQLite", True))
        ]
    print(harness.table(["Journal", *map(str, LOADS)], lines))


if __name__ == "__main__":
    main()
