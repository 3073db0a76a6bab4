"""The breaker on a ward, by the order in which diagnoses come. Every run has a real journal.

Run: python -m benchmarks.late_diagnoses [RUNS]
"""

import logging
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.simulated_breaker import span
from tests.support import ward
from tests.support.journal import LocalJournal

_ORDERS = {
    "All on the day": ward.together,
    "The flagged on the day, and the others 10 days later": ward.flagged_first,
    "The flagged on the day, and the others on every tenth": ward.others_every_tenth_day,
    "The flagged 10 days after the others": ward.flagged_last,
    "The flagged, and only the ill among the others": ward.others_only_if_ill,
}
_SOUND_DAYS = 25
_MOST_DAYS = 40
_DOUBLED = 0.4
_FIRST_SEED = 1000


def days_to_stops(version: Path, order: object, seed: int, fault: str) -> tuple[bool, float]:
    """Says whether a sound model was stopped, and if not, how soon it was once a rate doubled."""
    with tempfile.TemporaryDirectory() as folder, LocalJournal(f"sqlite:///{folder}/j") as journal:
        journal.promote(version)
        patients = ward.Ward(journal, order, seed)
        if patients.days_to_a_stop(_SOUND_DAYS):
            return True, math.nan
        return False, patients.days_to_a_stop(_MOST_DAYS, **{fault: _DOUBLED}) or math.inf


def main(runs: int = 30) -> None:
    logging.disable(logging.ERROR)
    print("| Diagnoses | False stops | Days to a stop if misses double | If false flags double |")
    with tempfile.TemporaryDirectory() as folder:
        version = ward.model(Path(folder, "ward"))
        for name, order in _ORDERS.items():
            false_stops, delays = 0, []
            for half, fault in enumerate(("missed", "flagged")):
                seeds = range(_FIRST_SEED + half, _FIRST_SEED + runs, 2)
                results = [days_to_stops(version, order, seed, fault) for seed in seeds]
                false_stops += sum(is_false for is_false, _ in results)
                days = [delay for is_false, delay in results if not is_false]
                delays.append(span(np.array(days)) if days else "")
            print(f"| {name} | {false_stops} of {runs} | {' | '.join(delays)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
