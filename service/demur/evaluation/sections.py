"""What a head or a rule may add to an evaluation.

The JSON, the terminal and the report show these without knowing which kind they came from.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from demur.evaluation.charts import Chart
from demur.evaluation.findings import Finding
from demur.evaluation.formatting import JsonObject, TextTable


@dataclass(frozen=True)
class Italic:
    """Words that the report sets in italics."""

    text: str


class Paragraph:
    """Running text. The report escapes every span, so a span may hold a user's names."""

    def __init__(self, *spans: str | Italic) -> None:
        self.spans = spans


@dataclass(frozen=True)
class Subheading:
    """A heading within a chapter."""

    text: str


@dataclass(frozen=True)
class ChartRow:
    """Charts that stand side by side, or stack on a narrow screen."""

    charts: Sequence[Chart]


ChapterBlock = Paragraph | Subheading | TextTable | ChartRow


@dataclass(frozen=True, kw_only=True)
class Chapter:
    """A part of the report, under a heading of its own."""

    anchor: str  # its id in the page
    title: str
    blocks: Sequence[ChapterBlock]


Glossary = dict[str, Paragraph]  # definitions, by the term that they define


class KindSection:
    """Something that is measured only for some heads or rules. Override what it has to show."""

    def as_json(self) -> JsonObject:
        """Gives the keys that it adds to the top level of the JSON."""
        return {}

    def findings(self) -> dict[str, Finding]:
        """Gives its conclusions by their keys. One named `gate` replaces the usual one."""
        return {}

    def warnings(self) -> list[str]:
        """Gives its warnings, which name any option as a Python keyword."""
        return []

    def tables(self) -> list[TextTable]:
        """Gives the tables that the terminal prints."""
        return []

    def chapter(self) -> Chapter | None:
        """Gives its part of the report, which follows the opening findings."""
        return None

    def glossary(self) -> Glossary:
        """Defines the terms that it uses, for the end of the report."""
        return {}


class ConfidenceSection(ABC):
    """A head's answer to whether its stated confidence is honest. Each evaluation has one."""

    skill_score: ClassVar[str]  # the score in which the model is compared with a constant answer
    chart_note: ClassVar[str] = ""  # explains any mark that only this head's chart has

    @abstractmethod
    def finding(self) -> Finding:
        """Says whether what the model claimed is what happened."""

    @abstractmethod
    def chart(self) -> Chart:
        """Plots what happened against what was claimed."""

    def chart_table(self) -> TextTable | None:
        """Lists the chart's points, if they are worth reading."""
        return None

    @abstractmethod
    def glossary(self) -> Glossary:
        """Defines the head's scores, for the end of the report."""


@dataclass(frozen=True, kw_only=True)
class KindParts:
    """All that the model's head and rule add to an evaluation."""

    confidence: ConfidenceSection
    sections: Sequence[KindSection]
    error_definition: str  # a sentence, where an error is anything but a wrong label
    signal_meanings: Mapping[str, str]  # by name. The rule says which signal stands for risk.
