"""How often outcomes are refused as biased. Run: python -m benchmarks.missing_outcomes"""

from tests.support.reporting import BIASED, SOUND, is_refused, journal_of

_RUNS_BY_ROWS = {300: 500, 3000: 500, 30_000: 100}


def main() -> None:
    print("| Outcomes |", " | ".join(f"{rows:,} rows" for rows in _RUNS_BY_ROWS), "|")
    for name, way in (SOUND | BIASED).items():
        shares = [
            sum(is_refused(journal_of(way, rows, seed)) for seed in range(runs)) / runs
            for rows, runs in _RUNS_BY_ROWS.items()
        ]
        print(f"| {name.capitalize()} |", " | ".join(f"{share:.1%}" for share in shares), "|")


if __name__ == "__main__":
    main()
