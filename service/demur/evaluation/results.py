"""All that an evaluation finds. The JSON, the terminal and the report are three views of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from demur.core.words import Words
from demur.evaluation.adversarial import AttackResult
from demur.evaluation.breakdown import (
    PartFigures,
    decisions_table,
    errors_table,
    group_tables,
    parts_json,
)
from demur.evaluation.diversity import Diversity, ScoresBySize
from demur.evaluation.findings import Finding
from demur.evaluation.formatting import JsonObject, TextTable
from demur.evaluation.model_card import ModelCard
from demur.evaluation.promise_verdict import PromiseVerdict
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.risk_coverage import RiskCoverageCurve
from demur.evaluation.sections import KindParts
from demur.evaluation.shifted_rows import ShiftResult
from demur.evaluation.student import StudentResult
from demur.evaluation.summary import ScoreSummary
from demur.flags import with_flags
from demur.rules.rule import Tolerance


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How one version fared on one set of labelled rows."""

    card: ModelCard
    data_name: str
    tolerance: Tolerance  # that was given, or else that of the promise
    summary: ScoreSummary
    by_period: Mapping[str, PartFigures]  # empty where the rows have no times
    quality: ForecastQuality
    risk_coverage: Sequence[RiskCoverageCurve]
    by_size: ScoresBySize
    diversity: Diversity
    student: StudentResult | None  # of a compressed version
    kind: KindParts  # what the head and the rule add
    shift: ShiftResult | None  # with `shifted=`
    attack: AttackResult | None  # with `adversarial=`
    verdict: PromiseVerdict
    findings: Mapping[str, Finding]  # by their keys in the JSON, in the order that they are read
    warnings: Sequence[str]
    counting_notes: Sequence[str]  # which rows were counted together, and why

    @property
    def words(self) -> Words:
        return Words(self.card.manifest.words)

    def with_flags(self) -> "Evaluation":
        """Returns a copy whose sentences name options as the command line does."""
        return replace(
            self,
            findings={
                key: replace(finding, text=with_flags(finding.text))
                for key, finding in self.findings.items()
            },
            warnings=[with_flags(warning) for warning in self.warnings],
            counting_notes=[with_flags(note) for note in self.counting_notes],
        )

    def encode_json(self) -> bytes:
        """Encodes what `demur evaluate --json` prints. A number that isn't finite becomes null."""
        content: JsonObject = {
            "model": self.card.metadata,
            "data": self.data_name,
            "tolerance": self.tolerance,
            **self.summary.as_json(),
        }
        if self.by_period:
            content["by_period"] = parts_json(self.by_period)
        content |= self.quality.as_json()
        content["risk_coverage"] = self.risk_coverage
        content["by_size"] = self.by_size.as_json()
        content["diversity"] = self.diversity.as_json()
        if self.student:
            content["student"] = self.student.as_json()
        for section in self.kind.sections:
            content |= section.as_json()
        if self.shift:
            content["shifted"] = self.shift.as_json()
        if self.attack:
            content["adversarial"] = self.attack.as_json()
        content["card"] = self.card.as_json()
        content["verdict"] = self.verdict.as_json()
        content["findings"] = self.findings
        content["warnings"] = self.warnings
        content["counting"] = self.counting_notes
        return msgspec.json.encode(content)

    def terminal_tables(self) -> list[TextTable]:
        """Gives the tables that the command prints, in their order."""
        summary = self.summary
        tables = [*self.quality.tables(summary), self.decisions_table()]
        if summary.by_class:
            tables.append(errors_table("true class", summary.by_class, self.words))
        for section in self.kind.sections:
            tables += section.tables()
        for column, groups in summary.by_column.items():
            tables += self.group_tables(column, groups)
        for title, result in (("shifted", self.shift), ("adversarial", self.attack)):
            if result:
                tables.append(result.separation.table(title, summary.all_rows, self.words))
        return [*tables, self.by_size.table(), *self.period_and_subgroup_tables()]

    def terminal_sentences(self) -> list[str]:
        """Gives the lines that the command prints beneath its tables."""
        sentences = [self.diversity.text()]
        if self.attack:
            sentences.append(self.attack.text(self.words))
        if self.shift:
            sentences.append(self.shift.drift.text())
        sentences += [finding.text for finding in self.findings.values()]
        if self.card.promise:
            sentences.append(self.card.promise)
        return [*sentences, self.verdict.text]

    def decisions_table(self) -> TextTable:
        """Lists each decision's share and errors, above those of all rows."""
        return decisions_table("decision", self.summary.all_rows, self.words, with_total=True)

    def group_tables(self, title: str, groups: Mapping[str, PartFigures]) -> list[TextTable]:
        """Lists some groups' errors and decisions, above those of all rows."""
        return group_tables(title, groups, self.summary.all_rows, self.words)

    def period_and_subgroup_tables(self) -> list[TextTable]:
        """Judges the promise part by part. With no promise, periods are shown as groups are."""
        tables = self.verdict.tables(self.words)
        if self.by_period and not self.verdict.periods:
            tables += self.group_tables("period", self.by_period)
        return tables
