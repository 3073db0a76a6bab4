"""The evidence as tables and sentences, for both the terminal and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from demur.bundle.words import Words
from demur.offline.intervals import Figure
from demur.offline.tasks.scoring import Facts

NAMES = {
    "accuracy": "accuracy",
    "sensitivity": "label sensitivity",
    "specificity": "label specificity",
    "sensitivity_with_review": "sensitivity with review",
    "specificity_with_review": "specificity with review",
    "nll": "NLL",
    "brier": "Brier score",
    "ece": "ECE",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage": "coverage",
    "width": "interval width",
    "set_size": "labels in a set",
    "acted_wrong": "acted on and wrong",
    "mean_probability": "mean probability",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "missed": "positives acted on as negative",
    "false_alarms": "negatives acted on as positive",
    "auroc": "area under the ROC curve",
    "average_precision": "average precision",
    "net_profit": "net profit",
    "drawdown": "worst drawdown",
    "volatility_scaled": "volatility scaling",
    "always_long": "always long",
}
_SHARES = {"accuracy", "coverage", "error", "share", "traded_wrong", "acted_wrong", "prevalence"}
_SHARES |= {
    "mean_probability",
    "sensitivity",
    "specificity",
    "sensitivity_with_review",
    "specificity_with_review",
    "ppv",
    "npv",
    "missed",
    "false_alarms",
}
_MOST_MOVES = 10
_ALL = "all rows "  # a group's name is stripped, so none has this one


class Cell(str):
    """A figure, with the interval that the report prints beneath it."""

    interval = ""


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def shown(name: str, value: Any) -> str:
    if isinstance(value, list | tuple):
        return " / ".join(shown(name, item) for item in value)
    if value is None or value != value:
        return "-"
    if name in _SHARES:
        return f"{value:.1%}"
    if name == "rows" or 999.95 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.2f}" if name == "sharpe" else f"{value:.4g}"


def span(name: str, low: Any, high: Any) -> str:
    if isinstance(low, list):
        return " / ".join(span(name, *it) for it in zip(low, high, strict=True))
    return "" if low is None else f"{shown(name, low)} to {shown(name, high)}"


def bounded(name: str, it: Figure) -> str:
    ends = span(name, it.low, it.high)
    return shown(name, it.value) + f" ({ends})" * bool(ends)


def cell(name: str, value: Any, low: Any = None, high: Any = None, baseline: Any = None) -> Cell:
    made = Cell(shown(name, value))
    made.interval = span(name, low, high)
    return made


def scores(columns: Mapping[str, Facts]) -> Grid:
    names = dict.fromkeys(name for facts in columns.values() for name in facts)
    rows = [
        [NAMES[name], *(shown(name, it.get(name)) for it in columns.values())] for name in names
    ]
    return Grid(["", *columns], rows)


def figures(title: str, baseline: str, by_name: Mapping[str, Facts]) -> Grid:
    rows = [
        [
            NAMES.get(name, name),
            shown(name, it["value"]),
            span(name, it["low"], it["high"]) or "-",
            shown(name, it["baseline"]),
        ]
        for name, it in by_name.items()
    ]
    return Grid([title, "value", "95% interval", baseline], rows)


def quality(evidence: Facts) -> list[Grid]:
    """By target."""
    targets, grids = evidence["model"]["targets"], []
    for at, target in enumerate(targets):
        own = {name: evidence["figures"][name][at] for name in evidence["ensemble"]}
        grid = figures(target if len(targets) > 1 else "", "constant answer", own)
        for row, name in zip(grid.rows, own, strict=True):
            single = evidence["single_member"][name]
            row.append(shown(name, single[at] if isinstance(single, list) else single))
        grids.append(
            Grid([grid.header[0], "ensemble", *grid.header[2:], "single member"], grid.rows)
        )
    return grids


def _cell_of(part: Facts, name: str) -> Cell:
    return cell(name, part[name], *part.get("intervals", {}).get(name, ()))


def listing(title: str, parts: Mapping[str, Facts], words: Words) -> Grid:
    names = [it for it in next(iter(parts.values())) if it not in ("decisions", "intervals")]
    rows = [
        [key or "(empty)", *(_cell_of(it, name) for name in names)] for key, it in parts.items()
    ]
    titles = NAMES | {"traded_wrong": f"{words.traded} and wrong"}
    return Grid([title, *(titles.get(name, name) for name in names)], rows)


def decisions(evidence: Facts, words: Words) -> Grid:
    parts = {words[name]: it for name, it in evidence["decisions"].items()}
    return listing("decision", parts | {_ALL: evidence["all_rows"] | {"share": 1.0}}, words)


def groups(title: str, parts: Mapping[str, Facts], everything: Facts, words: Words) -> list[Grid]:
    """Each group's errors. Then its share of each decision, and the error among its trades."""
    parts, rows = {**parts, _ALL: everything}, []
    for name, facts in parts.items():
        trades = facts["decisions"]["trade"]
        measure = "error" if "error" in trades else "rmse"
        shares = (_cell_of(it, "share") for it in facts["decisions"].values())
        rows.append([name or "(empty)", *shares, _cell_of(trades, measure)])
    last = f"{NAMES.get(measure, measure)} in {words.trades}"
    header = [title, *(words[it] for it in facts["decisions"]), last]
    return [listing(title, parts, words), Grid(header, rows)]


def verdicts(title: str, parts: Mapping[str, Facts], words: Words) -> Grid:
    """A line for each share that is promised."""
    rows = []
    for name, part in parts.items():
        rows += [
            [
                name,
                f"{it['rows']:,} {it['of']}",
                shown("error", it["error"]),
                span("error", it["low"], it["high"]) if it["rows"] else "-",
                shown("error", it["limit"]),
                it["state"],
            ]
            for it in part["limits"]
        ] or [[name, *"----", f"never {words.traded}"]]
    return Grid([title, "judged on", "error", "90% interval", "limit", "promise"], rows)


def parts_of_verdict(evidence: Facts, words: Words) -> list[Grid]:
    """Without a promise to judge, periods are shown as groups are."""
    said = evidence["verdict"]
    kinds = [it for it in ("subgroup", "period") if f"{it}s" in said]
    grids = [verdicts(it, said[f"{it}s"], words) for it in kinds]
    if "by_period" in evidence and "periods" not in said:
        grids += groups("period", evidence["by_period"], evidence["all_rows"], words)
    return grids


def bins(outcome: str, curve: Facts) -> Grid:
    columns = (curve[it] for it in ("claimed", "rows", "observed", "low", "high"))
    rows = [
        [shown("share", claimed), shown("rows", count), shown("share", seen), span("share", *ends)]
        for claimed, count, seen, *ends in zip(*columns, strict=True)
    ]
    return Grid(["stated", "rows", f"share {outcome}", "95% interval"], rows)


def diagnosis(facts: Facts) -> Grid:
    return figures(f"finding {facts['positive']}", "by chance", facts["figures"])


def confusion(title: str, parts: Mapping[str, Facts], words: Words) -> Grid:
    """`parts` are groups, or one with no name. Among groups, empty lines are left out."""
    rows = [
        [": ".join(filter(None, [name, words[decision]])), *(f"{it:,}" for it in counts.values())]
        for name, part in parts.items()
        for decision, counts in part["confusion"].items()
        if len(parts) == 1 or any(counts.values())
    ]
    kinds = next(iter(parts.values()))["confusion"]["trade"]
    return Grid([title, *(it.replace("_", " ") for it in kinds)], rows)


def diagnoses(title: str, parts: Mapping[str, Facts], everything: Facts) -> Grid:
    names = {"sensitivity": "", "specificity": "", "ppv": "PPV", "npv": "NPV", "auroc": "AUROC"}
    rows = [
        [
            key or "(empty)",
            f"{it['positives']:,} of {it['rows']:,}",
            *(cell(name, **it["figures"][name]) for name in names),
        ]
        for key, it in {**parts, _ALL: everything}.items()
    ]
    return Grid(
        [title, "positives", *(short or NAMES[name] for name, short in names.items())], rows
    )


def books(facts: Facts) -> Grid:
    rows = [
        [NAMES.get(book, book), *(cell(name, **it) for name, it in own.items())]
        for book, own in facts["books"].items()
    ]
    names = NAMES | {"sharpe": sharpe_name(facts)}
    return Grid(["after costs", *(names[it] for it in facts["books"]["gated"])], rows)


def sharpe_name(facts: Facts) -> str:
    return "yearly Sharpe ratio" if facts["yearly"] else "Sharpe ratio per time step"


def drift(facts: Facts) -> str:
    return " ".join(filter(None, [_moves(facts), facts["caveat"]]))


def _moves(facts: Facts) -> str:
    if not facts["shown"]:
        return f"No drift from the {facts['against']} rows is shown."
    moves = [it["text"] for it in facts["moved"]]
    more = f"; and {len(moves) - _MOST_MOVES} more" * (len(moves) > _MOST_MOVES)
    return f"Drift from the {facts['against']} rows: {'; '.join(moves[:_MOST_MOVES])}{more}."


def separation(kind: str, evidence: Facts, words: Words) -> Grid:
    """Of the `shifted` or the `adversarial` rows, beside the usual ones."""
    facts, ends = evidence[kind], evidence[kind]["intervals"]
    rows = [["rows", shown("rows", facts["rows"]), shown("rows", evidence["rows"])]]
    for signal, area in facts["auroc"].items():
        rows.append([f"AUROC of {signal}", cell("", area, *ends[signal]), "0.5"])
    for name, share in facts["decisions"].items():
        usual = _cell_of(evidence["decisions"][name], "share")
        rows.append([words[name], cell("share", share, *ends[name]), usual])
    return Grid(["", kind, "usual rows"], rows)


def attack(facts: Facts, words: Words) -> str:
    score = "accuracy" if "accuracy" in facts["ensemble"] else "rmse"
    measure = "error" if "error" in facts["traded"] else "rmse"
    among = Figure(facts["traded"][measure], *facts["traded"]["intervals"].get(measure, ()))
    return (
        f"Attacked by FGSM, with each value moved by {facts['epsilon']:g} of its range: "
        f"{NAMES[score]} {shown(score, facts['ensemble'][score])}, and "
        f"{NAMES.get(measure, measure)} {bounded(measure, among)} among {words.trades}."
    )


def sizes(by_size: Sequence[Facts]) -> Grid:
    kept = [name for name in ("accuracy", "rmse", "nll", "ece", "crps") if name in by_size[0]]
    rows = [[str(it["members"]), *(shown(name, it[name]) for name in kept)] for it in by_size]
    return Grid(["members", *(NAMES[it] for it in kept)], rows)


def diversity(facts: Facts) -> str:
    labels = facts.get("label_disagreement")
    return (
        f"The members' spread is {facts['spread_over_error']:.1%} of the ensemble's error, and "
        f"makes {facts['epistemic_share']:.2%} of its variance."
        + ("" if labels is None else f" Two members differ on {labels:.1%} of labels.")
    )
