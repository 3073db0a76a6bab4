"""The breaker across monthly promotions, on real days. Run: python -m benchmarks.promotions"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks import harness, learning, stocks
from benchmarks.days import market_of, oracle
from tests.support.journal import LocalJournal

import demur
from demur.bundle import store
from demur.core.records import GroupWeight

_MONTH = 21
_YEARS_DAYS = 3 * 252
_STOCKS = 20
_TOLERANCE = 2.5
_LIMITS = (0.07, 0.1, 0.13)
_USUAL_LIMIT = 0.1
_RISES = (2, 1.5, 1.25)


def version_at_its_limit(certified: Path, limit: float, rise: float = 1) -> Path:
    """Its gate truly errs at the limit, or with a tighter tolerance, at `rise` times that."""
    market = market_of(certified)
    bundle = store.read(certified)
    traded = oracle(market.risk, market.wrong, limit)
    tolerance = _TOLERANCE if rise == 1 else np.quantile(market.off[traded], 1 - rise * limit)
    promise = {"max_error": limit, "tolerance": (float(tolerance),)}
    # Days that are drawn at random are independent, so each counts in full. That is the hard case.
    days = (GroupWeight(column="date", largest=_STOCKS, weight=1.0),)
    changes = {
        "calibration": bundle.manifest.calibration.model_copy(update={"groupings": days}),
        "gate": {"risk": {"reduce": float(market.risk[traded].max())}},
        "promise": bundle.manifest.promise.model_copy(update=promise),
    }
    changed = store.Bundle(bundle.manifest.model_copy(update=changes), bundle.files)
    return store.write(changed, certified.parent, check=lambda _: None)


def days_to_trip(certified: Path, versions: list[Path], seed: int, days_at_once: int = 1) -> float:
    """Each month has the next of the versions, and the first promotion falls on any day."""
    data = market_of(certified).data
    random = np.random.default_rng(seed)
    drawn = random.integers(len(data) // _STOCKS, size=_YEARS_DAYS)
    head_start = random.integers(_MONTH) if days_at_once == 1 else 0
    with tempfile.TemporaryDirectory() as folder, LocalJournal(f"sqlite:///{folder}/j") as journal:
        live = None
        for first in range(0, _YEARS_DAYS, days_at_once):
            version = versions[(first + head_start) // _MONTH % len(versions)]
            if version != live:
                live = version
                journal.promote(live)
            days = np.arange(first, first + days_at_once)
            rows = (drawn[days, None] * _STOCKS + np.arange(_STOCKS)).ravel()
            contexts = [{"date": day} for day in days.repeat(_STOCKS).tolist()]
            journal.tell(journal.ask(data.rows[rows], contexts).id, data.truth[rows, 0].tolist())
            if journal.is_stopped():
                return first + days_at_once
    return math.inf


def false_trips(certified: Path, runs: int) -> str:
    versions = [
        version_at_its_limit(certified, _LIMITS[month % len(_LIMITS)])
        for month in range(_YEARS_DAYS // _MONTH)
    ]
    # The evidence is the most that it has ever been, so a month's outcomes may come together.
    work = partial(days_to_trip, certified, versions, days_at_once=_MONTH)
    share = np.isfinite(learning.in_parallel(work, range(runs))).mean()
    return f"False trips: {share:.1%} of {runs:,} runs, each with {len(versions)} versions."


def delays(certified: Path, runs: int) -> str:
    lines = []
    for rise in _RISES:
        versions = [version_at_its_limit(certified, _USUAL_LIMIT, rise) for _ in range(12)]
        alone, monthly = (
            learning.in_parallel(partial(days_to_trip, certified, promoted), range(runs))
            for promoted in (versions[:1], versions)
        )
        spans = [np.percentile(days, [50, 90], method="higher") for days in (alone, monthly)]
        cells = ["{:.0f} ({:.0f})".format(*span) for span in spans]
        lines.append([f"{rise * _USUAL_LIMIT:.1%}", *cells, f"{spans[1][0] / spans[0][0]:.2f}"])
    header = ["True error", "Days to trip, one version", "With a promotion every 21 days", "Ratio"]
    return harness.table(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    rows = stocks.daily_rows()
    with tempfile.TemporaryDirectory() as directory:
        certified = demur.calibrate(
            stocks.fitted(rows, Path(directory)),
            rows.loc["2003":"2006-12-28"].drop(columns="stock").reset_index(),
            target=stocks.TARGET,
            max_error=_USUAL_LIMIT,
            tolerance=_TOLERANCE,
        )
        print(false_trips(certified, runs), end="\n\n", flush=True)
        print(delays(certified, runs // 4))


if __name__ == "__main__":
    main()
