"""The breaker on simulated outcomes, with a promise of 10%. Run: python -m benchmarks.breaker"""

import math
from bisect import bisect_left

import numpy as np
from benchmarks import harness

from demur.core.maths.betting import Bet, Piece, Terms
from demur.core.maths.wealth import FALSE_ALARM_CHANCE

_PROMISED = 0.1
_STREAM = 10_000
_RUNS = 1000


def first_trip(pieces: list[Piece], terms: Terms) -> float:
    """The number of pieces up to the trip, where each comes whole."""
    keyed = [(str(number), piece) for number, piece in enumerate(pieces)]

    def tripped(count: int) -> bool:
        return Bet([terms], dict(keyed[:count])).evidence() >= 1 / FALSE_ALARM_CHANCE

    if not tripped(len(pieces)):
        return math.inf
    return bisect_left(range(len(pieces)), True, key=tripped)


def trips_after(rates: np.ndarray, seed: int) -> float:
    wrong = np.random.default_rng(seed).random(len(rates)) < rates
    pieces = [Piece(trials=1, errors=errors) for errors in wrong.astype(int).tolist()]
    return first_trip(pieces, Terms(_PROMISED))


def main() -> None:
    kept = np.full(_STREAM, _PROMISED)
    false_trips = np.mean([trips_after(kept, seed) < math.inf for seed in range(_RUNS)])
    print(f"False alarm rate: {false_trips:.1%}, in {_RUNS:,} runs of {_STREAM:,} trades each.\n")
    lines = []
    for start in (0, 1000, 5000, 9000):
        doubled = np.r_[kept[:start], np.full(2000, 2 * _PROMISED)]
        delays = np.array([trips_after(doubled, seed) for seed in range(_RUNS)]) - start
        lines.append([f"{start:,}", *np.percentile(delays[delays > 0], [50, 90]).astype(int)])
    header = ["Trades before the error rate doubles", "Median delay", "90th percentile of delay"]
    print(harness.table(header, lines))


if __name__ == "__main__":
    main()
