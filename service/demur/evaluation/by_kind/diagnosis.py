"""A model of two classes as a diagnostic test, with the figures that a clinic asks for."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

import numpy as np

from demur.arrays import Ints
from demur.core.maths.intervals import Figure
from demur.core.names import loose
from demur.core.words import Words
from demur.errors import DataError, quoted
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.breakdown import rows_by_group
from demur.evaluation.by_kind.diagnosis_charts import diagnosis_charts
from demur.evaluation.by_kind.diagnosis_figures import (
    DiagnosticCases,
    DiagnosticFigures,
    measure_cases,
)
from demur.evaluation.findings import Finding, finding_state
from demur.evaluation.formatting import (
    ALL_ROWS,
    JsonObject,
    TableRow,
    TextTable,
    baseline_row,
    figure_cell,
    format_value,
    format_with_interval,
    group_title,
)
from demur.evaluation.sections import (
    Chapter,
    ChapterBlock,
    ChartRow,
    Italic,
    KindSection,
    Paragraph,
    Subheading,
)
from demur.evaluation.summary import ScoreSummary
from demur.heads.class_names import positive_class

_MOST_GROUPS_DRAWN = 8  # a column with more gets figures, and no curves
_GROUP_COLUMNS = {
    "sensitivity": "label sensitivity",
    "specificity": "label specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "auroc": "AUROC",
}
_CONFUSION_COLUMNS = ("true positive", "false negative", "false positive", "true negative")


@dataclass(frozen=True, kw_only=True)
class Diagnosis(KindSection):
    """How well the model finds the positive class, in all rows and in each group."""

    positive: str
    all_rows: DiagnosticFigures
    by_column: Mapping[str, Mapping[str, DiagnosticFigures]]  # the user's groups, and subgroups
    words: Words

    def as_json(self) -> JsonObject:
        by_column = {
            column: {name: group.as_json() for name, group in groups.items()}
            for column, groups in self.by_column.items()
        }
        content = {"positive": self.positive, **self.all_rows.as_json(), "by": by_column}
        return {"diagnosis": content}

    def findings(self) -> dict[str, Finding]:
        return {"diagnosis": self._finding()}

    def _finding(self) -> Finding:
        figures = self.all_rows.figures
        sensitivity = figures["sensitivity"]
        specificity = figures["specificity"]
        if sensitivity.value is None or specificity.value is None:
            return Finding(
                "unclear", "These rows hold only one class, so they can't test the label."
            )

        positive = quoted(self.positive)
        sentences = []
        if sensitivity.below(0.5):
            sentences.append(f"The model misses most rows that are {positive}.")
        if specificity.below(0.5):
            sentences.append(f"The model flags most rows that are not {positive}.")
        sentences.append(
            f"The label finds {format_with_interval('share', sensitivity)} of the "
            f"{self.all_rows.positives:,} rows that are {positive}, and clears "
            f"{format_with_interval('share', specificity)} of the others: those are the label "
            "sensitivity and the label specificity. "
            f"{format_with_interval('share', figures['missed'])} of the first are acted on as the "
            "other class."
        )
        if figures["ppv"].value is not None:
            sentences.append(
                f"Of the rows that it flags, {format_with_interval('share', figures['ppv'])} are "
                f"{positive}, against {format_value('share', figures['prevalence'].value)} of all "
                "rows."
            )
        state = finding_state(
            good=sensitivity.above(0.5) and sensitivity.above(sensitivity.baseline),
            bad=sensitivity.below(0.5) or specificity.below(0.5),
        )
        return Finding(state, " ".join(sentences))

    def tables(self) -> list[TextTable]:
        return [
            self._figures_table(),
            self._confusion_table("decision", {"": self.all_rows}),
            *(self._groups_table(column, groups) for column, groups in self.by_column.items()),
        ]

    def chapter(self) -> Chapter:
        blocks: list[ChapterBlock] = [
            self._introduction(),
            self._figures_table(),
            Paragraph(
                "This counts the rows by the gate's decision. A false negative is a positive row "
                "with the other label."
            ),
            self._confusion_table("decision", {"": self.all_rows}),
        ]
        if self.all_rows.curves:
            blocks += [
                Paragraph(
                    "The first two curves show what every other cut would give. The decision "
                    "curve is for someone who would treat from the threshold's probability up: "
                    "the model helps where it lies above treating all and treating none."
                ),
                ChartRow(diagnosis_charts({"the model": self.all_rows}, self.positive)),
                Paragraph(
                    "These are the points of the third chart: the rows in equal bins, by their "
                    "stated probability."
                ),
                self.all_rows.curves.calibration.table(f"truly {self.positive}"),
            ]
        for column, groups in self.by_column.items():
            blocks += [
                Subheading(f"By {column}"),
                self._groups_table(column, groups),
                self._confusion_table(column, groups),
                ChartRow(diagnosis_charts(groups, self.positive)),
            ]
        title = f"How well does it find the class {self.positive}?"
        return Chapter(anchor="diagnosis", title=title, blocks=blocks)

    def _introduction(self) -> Paragraph:
        return Paragraph(
            f"A positive row is one that is truly {self.positive}. ",
            Italic("Label sensitivity"),
            " is the share of those that the label flags, and ",
            Italic("label specificity"),
            " the share of the others that it clears. Both count every row, whatever its "
            "decision. A promise is about the two figures ",
            Italic("with review"),
            ", in which a row that is held back counts as no error. The predictive values are the "
            "shares of flagged and of cleared rows whose label is right. ",
            Italic("By chance"),
            " is a test that flags as many rows at random. The mean probability should match the "
            "prevalence.",
        )

    def _figures_table(self) -> TextTable:
        rows = [baseline_row(name, figure) for name, figure in self.all_rows.figures.items()]
        return TextTable([f"finding {self.positive}", "value", "95% interval", "by chance"], rows)

    def _groups_table(self, column: str, groups: Mapping[str, DiagnosticFigures]) -> TextTable:
        rows: list[TableRow] = []
        for name, group in {**groups, ALL_ROWS: self.all_rows}.items():
            cells = [figure_cell(measure, group.figures[measure]) for measure in _GROUP_COLUMNS]
            rows.append([group_title(name), f"{group.positives:,} of {group.rows:,}", *cells])
        return TextTable([column, "positives", *_GROUP_COLUMNS.values()], rows)

    def _confusion_table(self, title: str, groups: Mapping[str, DiagnosticFigures]) -> TextTable:
        """Counts each decision's rows. Among several groups, lines with no rows are left out."""
        rows = []
        for name, group in groups.items():
            for decision, confusion in group.confusion.items():
                counts = astuple(confusion)
                if len(groups) == 1 or any(counts):
                    word = self.words[decision]
                    label = f"{name}: {word}" if name else word
                    rows.append([label, *(f"{count:,}" for count in counts)])
        return TextTable([title, *_CONFUSION_COLUMNS], rows)


@dataclass(frozen=True, kw_only=True)
class ReviewWorkload(KindSection):
    """How much of a promise about cuts rests on people.

    It replaces the finding on the gate's error rate. With cuts, false alarms are the price of
    finding a class, so that rate says nothing of whether the gate works.
    """

    reviewed: Figure  # the share of all rows
    abstained: Figure
    sensitivity_with_review: Figure
    specificity_with_review: Figure

    @classmethod
    def of(cls, diagnosis: Diagnosis, summary: ScoreSummary) -> "ReviewWorkload":
        decisions = summary.all_rows.decisions
        figures = diagnosis.all_rows.figures
        return cls(
            reviewed=decisions["human-review"].share,
            abstained=decisions["abstain"].share,
            sensitivity_with_review=figures["sensitivity_with_review"],
            specificity_with_review=figures["specificity_with_review"],
        )

    def findings(self) -> dict[str, Finding]:
        held = f"{format_with_interval('share', self.reviewed)} of all rows"
        if self.abstained.value:
            abstained = format_value("share", self.abstained.value)
            held += f", and the further {abstained} that get no answer"
        sensitivity = format_value("share", self.sensitivity_with_review.value)
        specificity = format_value("share", self.specificity_with_review.value)
        text = (
            f"A person must decide {held}. A promise counts those as no error, so it is about the "
            f"sensitivity with review, here {sensitivity}, and the specificity with review, here "
            f"{specificity}."
        )
        state = finding_state(good=self.reviewed.below(0.5), bad=self.reviewed.above(0.5))
        return {"gate": Finding(state, text)}


def choose_positive(rows: AssessedRows, given: str | None) -> int:
    """Gives the position of the positive class, of two.

    Unless it is given, it is the one class whose misses the bundle bounds, or the rarer.
    """
    manifest = rows.manifest
    classes = rows.predictor.head.classes
    bounded = [bound.of_class for bound in manifest.bounds if bound.of_class]
    if given is not None:
        name = given
    elif len(bounded) == 1:
        name = bounded[0]
    else:
        name = classes[1] if rows.truth.mean() <= 0.5 else classes[0]
    return positive_class(name, classes, DataError)


def measure_diagnosis(rows: AssessedRows, positive: int) -> Diagnosis:
    """Measures the model as a test for the class at the position `positive`."""
    estimate = rows.estimate
    cases = DiagnosticCases(
        chance=estimate.mean[:, positive],
        flagged=rows.predictor.rule.answers(estimate.mean, estimate.subgroups) == positive,
        actual=rows.truth == positive,
        decisions=rows.decisions,
        intervals=rows.intervals,
    )
    by_column = {}
    for column, groups in _groups_by_column(rows).items():
        with_curves = len(groups) <= _MOST_GROUPS_DRAWN
        by_column[column] = {
            name: measure_cases(cases.take(group), with_curves=with_curves)
            for name, group in groups.items()
        }
    return Diagnosis(
        positive=rows.predictor.head.classes[positive],
        all_rows=measure_cases(cases, with_curves=True),
        by_column=by_column,
        words=rows.words,
    )


def _groups_by_column(rows: AssessedRows) -> dict[str, dict[str, Ints]]:
    """Finds the rows of the user's groups, and of the bundle's subgroups if those differ."""
    data = rows.data
    subgroups = rows.predictor.subgroups
    by_column = {column: rows_by_group(column, cells) for column, cells in data.groups.items()}
    if subgroups.column and loose(subgroups.column) not in map(loose, by_column):
        subgroup_of_row = subgroups.of(data.contexts, len(data))
        by_column[subgroups.column] = {
            subgroups.names[number] or "": np.flatnonzero(subgroup_of_row == number)
            for number in np.unique(subgroup_of_row)
        }
    return by_column
