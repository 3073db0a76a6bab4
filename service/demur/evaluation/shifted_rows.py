"""Whether the signals, the gate and the test for drift tell unfamiliar rows from the usual ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from demur.arrays import Floats
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Figure, Intervals, exact_share
from demur.core.records import Fit
from demur.core.words import Words
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import PartFigures
from demur.evaluation.charts import SERIES_PENS, Chart, ChartAxis, ChartLine
from demur.evaluation.diversity import ensemble_sizes
from demur.evaluation.formatting import (
    JsonObject,
    TableRow,
    TextTable,
    figure_cell,
    format_value,
    intervals_json,
    values_json,
)
from demur.heads.estimate import Estimate
from demur.pipeline.drift import usual_inputs
from demur.pipeline.drift.signals import Drift, signal_names, usual_tails
from demur.pipeline.drift.usual_inputs import UsualInputs
from demur.pipeline.drift.whole import DriftTests, LiveRows, findings
from demur.pipeline.predictor import Assessment

_BINS = 30
_MOST_MOVES_NAMED = 10
_MOST_PARTS = 200  # of the shifted rows whose inputs are tested, which takes a few seconds


@dataclass(frozen=True, kw_only=True)
class EntropyShares:
    """The share of rows in each bin of entropy, for one size of ensemble."""

    members: int
    usual: Sequence[float]
    shifted: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class EntropyHistograms:
    """The model's doubt on both sets of rows, in common bins. Its fields are its JSON."""

    edges: Sequence[float]  # in nats
    by_size: Sequence[EntropyShares]

    def charts(self, other_rows: str) -> list[Chart]:
        """Plots the smallest, the middle and the whole ensemble. `other_rows` names the rows."""
        count = len(self.by_size)
        positions = sorted({0, count // 2, count - 1})
        return [self._chart(self.by_size[position], other_rows) for position in positions]

    def _chart(self, shares: EntropyShares, other_rows: str) -> Chart:
        # Cumulative, since many rows with one entropy would flatten a histogram.
        cumulative = {
            "usual rows": np.cumsum([0, *shares.usual]),
            other_rows: np.cumsum([0, *shares.shifted]),
        }
        medians = [
            f"{np.interp(0.5, below, self.edges):.2g} for {name}"
            for name, below in cumulative.items()
        ]
        return Chart(
            title=f"Entropy with {shares.members} member(s)",
            description=f"The median is about {', and '.join(medians)}.",
            x=ChartAxis("entropy, nats"),
            y=ChartAxis("rows at or below it", percent=True),
            marks=[
                ChartLine(x=self.edges, y=below, pen=pen, label=name)
                for (name, below), pen in zip(cumulative.items(), SERIES_PENS, strict=False)
            ],
        )


@dataclass(frozen=True, kw_only=True)
class Separation:
    """How shifted or attacked rows stand out. Its intervals take all the rows as independent."""

    rows: int
    auroc: Mapping[str, Sequence[Figure]]  # by signal and target, against the usual rows
    decisions: Mapping[str, Figure]  # the share of these rows that got each
    entropy: EntropyHistograms

    def as_json(self) -> JsonObject:
        shares = {decision: [share] for decision, share in self.decisions.items()}
        return {
            "rows": self.rows,
            "auroc": values_json(self.auroc),
            "decisions": values_json(shares),
            "intervals": intervals_json({**self.auroc, **shares}),
            "entropy": self.entropy,
        }

    def table(self, title: str, usual: PartFigures, words: Words) -> TextTable:
        """Sets these rows, under `title`, beside the usual ones."""
        rows: list[TableRow] = [
            ["rows", format_value("rows", self.rows), format_value("rows", usual.rows)]
        ]
        for signal, by_target in self.auroc.items():
            rows.append([f"AUROC of {signal}", figure_cell("auroc", *by_target), "0.5"])
        for decision, share in self.decisions.items():
            usual_share = figure_cell("share", usual.decisions[decision].share)
            rows.append([words[decision], figure_cell("share", share), usual_share])
        return TextTable(["", title, "usual rows"], rows)


@dataclass(frozen=True, kw_only=True)
class ShownMove:
    """A signal, or else an input, that the test for drift shows to have moved."""

    signal: str | None
    input: str | None
    direction: str  # such as `higher` or `lower`
    after_rows: int
    subgroup: str | None
    sites: Sequence[Mapping[str, str]]
    text: str


@dataclass(frozen=True, kw_only=True)
class DriftResult:
    """What the live test for drift would say of the shifted rows. Its fields are its JSON."""

    against: str  # the rows that count as usual: `calibration` or `labelled`
    shown: bool
    moved: Sequence[ShownMove]
    caveat: str | None
    advice: str | None

    def text(self) -> str:
        if self.shown:
            moves = [move.text for move in self.moved[:_MOST_MOVES_NAMED]]
            if len(self.moved) > len(moves):
                moves.append(f"and {len(self.moved) - len(moves)} more")
            text = f"Drift from the {self.against} rows: {'; '.join(moves)}."
        else:
            text = f"No drift from the {self.against} rows is shown."
        return " ".join(filter(None, [text, self.caveat, self.advice]))


@dataclass(frozen=True, kw_only=True)
class ShiftResult:
    """How the model met the rows in `shifted=`."""

    separation: Separation
    refused_rows: int  # left out, since the server would refuse them
    drift: DriftResult

    def as_json(self) -> JsonObject:
        return {**self.separation.as_json(), "refused_rows": self.refused_rows, "drift": self.drift}


def measure_shift(
    usual: AssessedRows, shifted: Assessment, refused_rows: int, inputs: UsualInputs | None
) -> ShiftResult:
    """Compares unfamiliar rows with the labelled ones. `inputs` are the bundle's own."""
    return ShiftResult(
        separation=measure_separation(usual, shifted),
        refused_rows=refused_rows,
        drift=_test_drift(usual, shifted, inputs),
    )


def measure_separation(usual: AssessedRows, shifted: Assessment) -> Separation:
    """Measures how well each signal tells the `shifted` rows from the usual ones."""
    count = shifted.batch.row_count
    is_shifted = np.repeat([False, True], [len(usual.data), count])
    intervals = Intervals(Dependence(len(is_shifted)))
    of_members = shifted
    if shifted.student_rows.any():
        of_members = usual.predictor.without_student().assess(shifted.batch)
    auroc = {}
    for signal, usual_values in usual.assessment.signals.items():
        # An invalid output abstains, so it ranks above every number.
        values = np.nan_to_num(np.vstack([usual_values, shifted.signals[signal]]), nan=np.inf)
        auroc[signal] = [intervals.auroc(of_target, is_shifted) for of_target in values.T]
    return Separation(
        rows=count,
        auroc=auroc,
        decisions={name: exact_share(share, count) for name, share in shifted.shares.items()},
        entropy=_entropy_histograms(usual, of_members.estimate),
    )


@np.errstate(all="ignore")
def _entropy_histograms(usual: AssessedRows, shifted: Estimate) -> EntropyHistograms:
    scoring = usual.scoring
    sizes = ensemble_sizes(len(usual.estimate.members))

    def entropy(estimate: Estimate, size: int) -> Floats:
        nats = scoring.entropy(scoring.of_members(estimate, list(range(size))))
        return nats[np.isfinite(nats)]

    of_usual = {size: entropy(usual.of_members.estimate, size) for size in sizes}
    of_shifted = {size: entropy(shifted, size) for size in sizes}
    pooled = np.concatenate([*of_usual.values(), *of_shifted.values()])
    limits = tuple(np.quantile(pooled, [0, 0.995])) if len(pooled) else None
    edges = np.histogram_bin_edges([], _BINS, limits)

    def shares(nats: Floats) -> list[float]:
        counts, _ = np.histogram(np.minimum(nats, edges[-1]), edges)
        return list((counts / max(len(nats), 1)).tolist())

    by_size = [
        EntropyShares(members=size, usual=shares(of_usual[size]), shifted=shares(of_shifted[size]))
        for size in sizes
    ]
    return EntropyHistograms(edges=edges.tolist(), by_size=by_size)


def _test_drift(
    usual: AssessedRows, shifted: Assessment, inputs: UsualInputs | None
) -> DriftResult:
    manifest, predictor = usual.manifest, usual.predictor
    fits = manifest.fits
    against = "calibration"
    if not (fits and fits[0].usual):
        fit, inputs = _fit_to_labelled_rows(usual)
        fits, against = (fit,), "labelled"

    tests = DriftTests(predictor, fits, inputs)
    flat = tests.input.flat(shifted.batch) if inputs else None
    live = LiveRows(signals=shifted.matrix, flat=flat, contexts=shifted.batch.contexts)
    order = np.lexsort(shifted.matrix.T)  # so that the file's order doesn't matter
    subgroups = np.broadcast_to(np.arange(len(fits))[shifted.gate_result.subgroups], len(order))
    drifts = {subgroup: Drift() for subgroup in np.unique(subgroups).tolist()}
    for subgroup, drift in drifts.items():
        own = live.take(order[subgroups[order] == subgroup])
        share = min(_MOST_PARTS * tests.rows_at_once / len(order), 1)
        tests.observe(subgroup, drift, None, own, share_tested=share)
    found = findings(manifest, predictor.input, drifts)
    return msgspec.convert({"against": against, **found}, DriftResult)


def _fit_to_labelled_rows(usual: AssessedRows) -> tuple[Fit, UsualInputs | None]:
    """Lets the labelled rows stand in for calibration rows that the bundle doesn't describe."""
    kind, data = usual.predictor.input, usual.data
    names = signal_names(usual.predictor.gate.columns, usual.manifest.targets)
    tails = usual_tails(names, usual.assessment.matrix)
    fit = Fit(independent_rows=len(data), scores=(), usual=tails)
    columns = usual_inputs.tested_columns(usual.manifest, kind)
    if not columns:
        return fit, None
    counted = usual_inputs.counted(kind, columns, data.rows, data.times, fit)
    return fit, UsualInputs.stacked([counted])
