"""What compression gains. Run: python -m benchmarks.compression DATA CACHE [--time]

The members and their bundles are made in the folder CACHE, unless they are there already.
"""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from benchmarks import harness, learning
from benchmarks.compression.cases import CASES, Case
from benchmarks.compression.versions import Pair, bare_graph, built

import demur
from demur.bundle import store
from demur.core.batch import Batch
from demur.core.replies import ACTED_ON, TRADE
from demur.engine.choices import EngineOptions, Provider
from demur.engine.placement import open_engine
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled
from demur.pipeline.ensemble import Ensemble

_ROUNDS = 5
_ROWS, _LONE_ROWS = 256, 64
_TIMED_SECONDS = 8  # of the members' time in a round, at most
_ONE_CORE = EngineOptions(Provider.CPU, threads=1)

_DECISIONS = ["By the student", "Same as the members", "Same as the plain version", "Errors"]
_FAULTS = ["Faulty rows", "Rows", "Held: plain", "Held: compressed"]
_TIMES = ["Engine's time, in members", f"Times as fast: {_ROWS} rows", "One row"]


def test_rows(case: Case, model: Ensemble) -> Labelled:
    columns = Columns([case.target])
    return read_labelled(open_labelled(case.test, model.manifest, columns), model.manifest, columns)


def cpu_seconds(work: Callable[[], object]) -> float:
    start, runs = time.process_time(), 0
    while (taken := time.process_time() - start) < 0.2:
        work()
        runs += 1
    return taken / runs


def times(case: Case, pair: Pair) -> list[str]:
    """Gives the engine's time over one bare member's, and then how much faster answers come."""
    plain, compressed = Ensemble(pair.plain, _ONE_CORE), Ensemble(pair.compressed, _ONE_CORE)
    kind = plain.input
    rows = test_rows(case, plain).batch(kind)
    options = EngineOptions(Provider.CPU, threads=1, steps_axes=kind.steps_axes)
    member = bare_graph(store.read(pair.plain).graphs[0])
    one = open_engine([member], kind.sample_tensors(plain.sample_batch), options)
    count = min(rows.row_count, int(_TIMED_SECONDS / plain.engine.row_seconds))
    starts = range(0, max(count - _ROWS, 0) + 1, _ROWS)
    batches = [rows.take(slice(start, start + _ROWS)) for start in starts]
    referred = [
        batch.take(np.flatnonzero(~compressed.assess(batch).student_rows).tolist())
        for batch in batches
    ]
    lone_rows = [rows.take([row]) for row in range(_LONE_ROWS)]

    def engines() -> None:
        for batch, for_members in zip(batches, referred, strict=True):
            if compressed.router:
                compressed.student_outputs(batch)
            if for_members.row_count:
                compressed.outputs(for_members)

    def speed_up(requests: list[Batch]) -> float:
        before = cpu_seconds(lambda: list(map(plain.answer, requests)))
        return before / cpu_seconds(lambda: list(map(compressed.answer, requests)))

    rounds = [
        (
            cpu_seconds(engines)
            / cpu_seconds(lambda: [kind.run_on(one, batch) for batch in batches]),
            speed_up(batches),
            speed_up(lone_rows),
        )
        for _ in range(_ROUNDS)
    ]
    return [harness.spread(column) for column in zip(*rounds, strict=True)]


def decisions(case: Case, pair: Pair) -> list[str]:
    plain, compressed = Ensemble(pair.plain, _ONE_CORE), Ensemble(pair.compressed, _ONE_CORE)
    test = test_rows(case, plain)
    rows = test.batch(plain.input)
    served, of_plain = compressed.assess(rows), plain.assess(rows)
    alone = compressed.without_student().assess(rows)
    own = served.gate_result.decisions
    same = [f"{np.mean(own == other.gate_result.decisions):.1%}" for other in (alone, of_plain)]
    errors = []
    for model, assessed in ((plain, of_plain), (compressed, served)):
        bounds, wrong = model.manifest.bounds, model.rule.errors(assessed.estimate, test.truth)
        if bounds and bounds[0].of_class:
            of_class = test.truth == model.head.classes.index(bounds[0].of_class)
            errors.append(f"{wrong[of_class].mean():.1%}")
        elif bounds:
            errors.append(f"{wrong[assessed.gate_result.decisions == TRADE].mean():.1%}")
    answered = f"{served.student_rows.mean():.0%} of {len(test):,}"
    return [answered, *same, " / ".join(errors)]


def faults(case: Case, pair: Pair) -> list[list[str]]:
    models = [demur.load(version, provider="cpu") for version in (pair.plain, pair.compressed)]
    lines = []
    for name, rows in case.faulty.items():
        by_model = [model.predict(rows).predictions for model in models]
        held = [np.mean([row.decision not in ACTED_ON for row in replies]) for replies in by_model]
        lines.append([name, f"{len(rows):,}", *(f"{share:.1%}" for share in held)])
    return lines


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the members and their bundles")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--time", action="store_true", help="measure speed, and nothing else")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("demur_export.compression").setLevel(logging.INFO)
    measure, header = (times, _TIMES) if options.time else (decisions, _DECISIONS)
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        case = CASES[name](options.data, options.cache)
        pairs = built(case, options.cache / name)
        first = next(iter(pairs.values()))
        print(f"\n{name}: {store.read(first.compressed).manifest.student.way}\n")
        lines = [[gate, *measure(case, pair)] for gate, pair in pairs.items()]
        print(harness.table(["Gate", *header], lines), end="\n\n", flush=True)
        if not options.time:
            print(harness.table(_FAULTS, faults(case, first)), flush=True)


if __name__ == "__main__":
    main()
