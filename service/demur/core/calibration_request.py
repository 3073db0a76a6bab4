"""What a user asks of a calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from demur.core.names import loose
from demur.core.replies import DECISIONS
from demur.core.words import Words
from demur.errors import CalibrationError, listed, quoted

_LONGEST_WORD = 40
_LONGEST_USE = 2000


@dataclass(frozen=True)
class CalibrationRequest:
    """The options of a calibration. Heads and rules read and check those that are theirs."""

    coverage: float = 0.9
    per_class: bool = False
    gate: Mapping[str, Any] | None = None
    max_error: float | None = None
    confidence: float = 0.9
    tolerance: Sequence[float] = ()
    max_miss: Mapping[str, float] = field(default_factory=dict)
    gap: int = 0
    by: str | None = None
    positive: str | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    threshold: float | None = None
    edge: float | None = None
    fit_noise: bool = False
    words: Mapping[str, str] = field(default_factory=dict)
    intended_use: str | None = None
    # Any rule can be asked for by name, with settings that need no option of their own.
    rule: str | None = None
    rule_setting: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_shares()
        if not (isinstance(self.gap, Integral) and int(self.gap) >= 0):
            raise CalibrationError(
                f"`gap=` is {quoted(self.gap)}. Give a whole number, 0 or above."
            )
        if self.by is not None and not (isinstance(self.by, str) and self.by.strip()):
            raise CalibrationError(f"`by=` is {quoted(self.by)}. Name one column.")
        if self.max_error is None and self.gives_any("max_miss", "tolerance"):
            raise CalibrationError("`max_miss=` and `tolerance=` need `max_error=`.")
        use = self.intended_use
        if use is not None and not (isinstance(use, str) and len(use) <= _LONGEST_USE):
            raise CalibrationError(f"`intended_use=` takes up to {_LONGEST_USE:,} characters.")

    def _check_shares(self) -> None:
        shares = {"`coverage=`": self.coverage, "`confidence=`": self.confidence}
        for name in ("max_error", "sensitivity", "specificity", "threshold"):
            if getattr(self, name) is not None:
                shares[f"`{name}=`"] = getattr(self, name)
        for class_name, share in self.max_miss.items():
            shares[f"`max_miss=` {class_name}"] = share
        for option, share in shares.items():
            if not (isinstance(share, Real) and 0 < float(share) < 1):
                given = f"{share:g}" if isinstance(share, Real) else quoted(share)
                raise CalibrationError(f"{option} is {given}. Give a share between 0 and 1.")

    def gives_any(self, *options: str) -> bool:
        """Says whether any of these options was given. A value of 0 counts as given."""
        values = (getattr(self, name) for name in options)
        return any(value is not False and value not in (None, (), [], {}) for value in values)

    @property
    def covers_each_class(self) -> bool:
        """Whether coverage holds by class. Under cuts it must, or a rare label is in no set."""
        return self.per_class or self.positive is not None

    @property
    def doubt(self) -> float:
        """The chance that one proof may fail. All share 1 - confidence, so all hold at once."""
        claims = (self.max_error, self.sensitivity, self.specificity)
        proofs = sum(claim is not None for claim in claims)
        return (1 - self.confidence) / max(proofs, 1)

    @property
    def pilot_share(self) -> float:
        """Under `max_error`, the share of the rows that fit and propose. The others only test."""
        return 0.5 if self.gives_any("fit_noise", "sensitivity", "specificity") else 0.2

    def all_words(self, before: Mapping[str, str]) -> dict[str, str]:
        """Adds its words for decisions to the last version's, which stay until replaced."""
        for decision, word in self.words.items():
            is_text = isinstance(word, str) and word.isprintable() and word.strip()
            if decision not in DECISIONS or not is_text or len(word) > _LONGEST_WORD:
                raise CalibrationError(
                    f"`word=` has {quoted(word)} for {quoted(decision)}. Give up to "
                    f"{_LONGEST_WORD} printable characters for one of {listed(DECISIONS)}."
                )
        merged = {**before, **self.words}
        words = {decision: word for decision, word in merged.items() if word != decision}
        shown = {loose(Words(words)[decision]) for decision in DECISIONS}
        names_a_decision = set(map(loose, words.values())) & set(map(loose, DECISIONS))
        if len(shown) < len(DECISIONS) or names_a_decision:
            raise CalibrationError("`word=` must give each decision a word that no other has.")
        return words
