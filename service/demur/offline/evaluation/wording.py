"""The evidence as tables and sentences, for both the terminal and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from demur.offline.tasks.scoring import Facts

NAMES = {
    "accuracy": "accuracy",
    "nll": "NLL",
    "brier": "Brier score",
    "ece": "ECE",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage": "coverage",
    "width": "interval width",
    "set_size": "labels in a set",
    "traded_wrong": "traded and wrong",
    "acted_wrong": "acted on and wrong",
}
_SHARES = {"accuracy", "coverage", "error", "share", "traded_wrong", "acted_wrong"}
_MOST_MOVES = 10


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def shown(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return " / ".join(shown(name, item) for item in value)
    if value is None:
        return "-"
    if name == "rows":
        return f"{value:,}"
    return f"{value:.1%}" if name in _SHARES else f"{value:.4g}"


def scores(columns: Mapping[str, Facts]) -> Grid:
    names = dict.fromkeys(name for facts in columns.values() for name in facts)
    rows = [
        [NAMES[name], *(shown(name, it.get(name)) for it in columns.values())] for name in names
    ]
    return Grid(["", *columns], rows)


def listing(title: str, parts: Mapping[str, Facts]) -> Grid:
    names = [name for name in next(iter(parts.values())) if name != "decisions"]
    rows = [[key, *(shown(name, it[name]) for name in names)] for key, it in parts.items()]
    return Grid([title, *(NAMES.get(name, name) for name in names)], rows)


def groups(title: str, parts: Mapping[str, Facts]) -> Grid:
    """Each group's errors, then its share of each decision, and the error among its trades."""
    grid = listing(title, parts)
    for row, facts in zip(grid.rows, parts.values(), strict=True):
        row[0] = row[0] or "(empty)"
        trades = facts["decisions"]["trade"]
        measure = "error" if "error" in trades else "rmse"
        row += [shown("share", it["share"]) for it in facts["decisions"].values()]
        row.append(shown(measure, trades[measure]))
    last = f"{NAMES.get(measure, measure)} in trades"
    return Grid([*grid.header, *facts["decisions"], last], grid.rows)


def verdicts(title: str, parts: Mapping[str, Facts]) -> Grid:
    rows = [
        [
            name,
            shown("rows", it["trades"]),
            shown("error", it["error"]),
            f"{it['low']:.1%} to {it['high']:.1%}" if it["trades"] else "-",
            "never trades" if it["state"] == "none" else it["state"],
        ]
        for name, it in parts.items()
    ]
    return Grid([title, "trades", "error", "90% interval", "promise"], rows)


def parts_of_verdict(evidence: Facts) -> list[Grid]:
    """Without a promise to judge, periods are shown as groups are."""
    said = evidence["verdict"]
    grids = [verdicts(it, said[f"{it}s"]) for it in ("subgroup", "period") if f"{it}s" in said]
    if "by_period" in evidence and "periods" not in said:
        grids.append(groups("period", evidence["by_period"]))
    return grids


def drift(facts: Facts) -> str:
    return " ".join(filter(None, [_moves(facts), facts["caveat"]]))


def _moves(facts: Facts) -> str:
    if not facts["shown"]:
        return f"No drift from the {facts['against']} rows is shown."
    moves = [it["text"] for it in facts["moved"]]
    more = f"; and {len(moves) - _MOST_MOVES} more" * (len(moves) > _MOST_MOVES)
    return f"Drift from the {facts['against']} rows: {'; '.join(moves[:_MOST_MOVES])}{more}."


def separations(evidence: Facts) -> Grid | None:
    sets = {name: evidence[name] for name in ("shifted", "adversarial") if name in evidence}
    if not sets:
        return None
    first = next(iter(sets.values()))
    rows = [["rows", *(shown("rows", it["rows"]) for it in sets.values())]]
    for signal in first["auroc"]:
        rows.append(
            [f"AUROC of {signal}", *(shown("", it["auroc"][signal]) for it in sets.values())]
        )
    for name in first["decisions"]:
        rows.append([name, *(shown("share", it["decisions"][name]) for it in sets.values())])
    return Grid(["", *sets], rows)


def attack(facts: Facts) -> str:
    score = "accuracy" if "accuracy" in facts["ensemble"] else "rmse"
    measure = "error" if "error" in facts["traded"] else "rmse"
    return (
        f"Attacked by FGSM, with each value moved by {facts['epsilon']:g} of its range: "
        f"{NAMES[score]} {shown(score, facts['ensemble'][score])}, and "
        f"{NAMES.get(measure, measure)} {shown(measure, facts['traded'][measure])} among trades."
    )


def sizes(by_size: Sequence[Facts]) -> Grid:
    kept = [name for name in ("accuracy", "rmse", "nll", "ece", "crps") if name in by_size[0]]
    return listing("members", {str(it["members"]): {n: it[n] for n in kept} for it in by_size})


def diversity(facts: Facts) -> str:
    labels = facts.get("label_disagreement")
    return (
        f"The members' spread is {facts['spread_over_error']:.1%} of the ensemble's error, and "
        f"makes {facts['epistemic_share']:.2%} of its variance."
        + ("" if labels is None else f" Two members differ on {labels:.1%} of labels.")
    )
