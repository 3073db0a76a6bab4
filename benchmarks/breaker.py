"""The breaker on simulated outcomes, with a promise of 10%. Run: python -m benchmarks.breaker"""

import math

import numpy as np
from benchmarks import harness

from demur.pipeline.maths.betting import Bet

_PROMISED, _STREAM, _RUNS = 0.1, 10_000, 1000


def trips_after(rates: np.ndarray, seed: int) -> float:
    """The number of outcomes up to the trip."""
    bet = Bet()
    for wrong in (np.random.default_rng(seed).random(len(rates)) < rates).tolist():
        bet.observe(wrong, _PROMISED)
        if bet.won():
            return bet.count
    return math.inf


def main() -> None:
    kept = np.full(_STREAM, _PROMISED)
    false_trips = np.mean([trips_after(kept, seed) < math.inf for seed in range(_RUNS)])
    print(f"False alarm rate: {false_trips:.1%}, in {_RUNS:,} runs of {_STREAM:,} trades each.\n")
    lines = []
    for start in (0, 1000, 5000, 9000):
        doubled = np.r_[kept[:start], np.full(_STREAM, 2 * _PROMISED)]
        delays = np.array([trips_after(doubled, seed) for seed in range(_RUNS)]) - start
        lines.append([f"{start:,}", *np.percentile(delays[delays > 0], [50, 90]).astype(int)])
    header = ["Trades before the error rate doubles", "Median delay", "90th percentile of delay"]
    print(harness.table(header, lines))


if __name__ == "__main__":
    main()
