"""What the user asks of a calibration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from demur.bundle.words import Words
from demur.core.names import loose
from demur.core.replies import DECISIONS
from demur.errors import CalibrationError, DataError, DemurError, listed, quoted
from demur.heads.class_names import class_positions

_LONGEST_WORD, _LONGEST_USE = 40, 2000


@dataclass(frozen=True)
class Request:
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

    def __post_init__(self) -> None:
        shares = {"--coverage": self.coverage, "--confidence": self.confidence}
        for name in ("max_error", "sensitivity", "specificity", "threshold"):
            if getattr(self, name) is not None:
                shares[f"--{name.replace('_', '-')}"] = getattr(self, name)
        shares |= {f"--max-miss {name}": value for name, value in self.max_miss.items()}
        for flag, value in shares.items():
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                given = f"{value:g}" if isinstance(value, Real) else quoted(value)
                raise CalibrationError(f"{flag} is {given}. Give a share between 0 and 1.")
        if not (isinstance(self.gap, Integral) and int(self.gap) >= 0):
            raise CalibrationError(f"--gap is {quoted(self.gap)}. Give a whole number, 0 or above.")
        if self.by is not None and not (isinstance(self.by, str) and self.by.strip()):
            raise CalibrationError(f"--by is {quoted(self.by)}. Name one column.")
        self._check_operating_point()
        if (self.max_miss or self.tolerance) and self.max_error is None:
            raise CalibrationError("--max-miss and --tolerance need --max-error.")
        require_cost(self.edge, CalibrationError)
        use = self.intended_use
        if use is not None and not (isinstance(use, str) and len(use) <= _LONGEST_USE):
            raise CalibrationError(f"--intended-use takes up to {_LONGEST_USE:,} characters.")

    def _check_operating_point(self) -> None:
        for name, share in (("sensitivity", self.sensitivity), ("specificity", self.specificity)):
            if share and share < 0.5:
                raise CalibrationError(
                    f"A {name} of {share:g} allows an error on {1 - share:.0%} of that class. To "
                    f"allow only {share:.0%}, ask for {1 - share:g}. To fix a cut without a "
                    "promise, use --threshold."
                )
        if (self.positive is not None) != bool(self.proves_cuts or self.threshold):
            raise CalibrationError(
                "--positive names the class to find, and --sensitivity, --specificity or "
                "--threshold says where to cut. Give both the class and a cut."
            )
        if self.proves_cuts and self.threshold:
            raise CalibrationError(
                "--threshold fixes the cut, and --sensitivity and --specificity fit it. Choose one."
            )
        if self.proves_cuts and self.max_miss:
            raise CalibrationError(
                "--sensitivity and --specificity already bound each class's misses. "
                "Leave out --max-miss."
            )

    @property
    def proves_cuts(self) -> bool:
        return bool(self.sensitivity or self.specificity)

    @property
    def covers_each_class(self) -> bool:
        """Otherwise a rare class would be in no label set, even where it is the label."""
        return self.per_class or self.positive is not None

    @property
    def doubt(self) -> float:
        """Of each proof. They share 1 - confidence, so that all hold at once."""
        proofs = sum(map(bool, (self.max_error, self.sensitivity, self.specificity)))
        return (1 - self.confidence) / max(proofs, 1)

    @property
    def pilot_share(self) -> float:
        """Under --max-error, the rows that fit and propose. The others only test."""
        return 0.5 if self.fit_noise or self.proves_cuts else 0.2

    def missed_classes(self, classes: Sequence[str]) -> dict[int, float]:
        found = (class_named("--max-miss", it, classes, CalibrationError) for it in self.max_miss)
        return dict(zip(found, self.max_miss.values(), strict=True))

    def all_words(self, before: Mapping[str, str]) -> dict[str, str]:
        """A word stays from version to version, until another is given."""
        for decision, word in self.words.items():
            text = isinstance(word, str) and word.isprintable() and word.strip()
            if decision not in DECISIONS or not text or len(word) > _LONGEST_WORD:
                raise CalibrationError(
                    f"--word has {quoted(word)} for {quoted(decision)}. Give up to "
                    f"{_LONGEST_WORD} printable characters for one of {listed(DECISIONS)}."
                )
        words = {name: it for name, it in {**before, **self.words}.items() if it != name}
        shown = {loose(Words(words)[it]) for it in DECISIONS}
        if len(shown) < len(DECISIONS) or {*map(loose, words.values())} & {*map(loose, DECISIONS)}:
            raise CalibrationError("--word must give each decision a word that no other has.")
        return words


def require_cost(cost: object, fault: type[DemurError]) -> None:
    usable = isinstance(cost, Real) and not isinstance(cost, bool) and 0 <= float(cost) < math.inf
    if cost is not None and not usable:
        raise fault(
            f"--edge is {quoted(cost)}. Give a trade's cost, 0 or above, in the target's units."
        )


def class_named(
    flag: str, name: str, classes: Sequence[str], fault: type[DemurError], by_order: bool = True
) -> int:
    try:
        return class_positions([name], classes, by_order)[name]
    except DataError:
        raise fault(f"{flag} names {quoted(name)}. The classes are {listed(classes)}.") from None


def positive_class(name: str, classes: Sequence[str], fault: type[DemurError]) -> int:
    if len(classes) != 2:
        raise fault("--positive is for a classifier with two classes.")
    # Never by position: people write 1 for "died", which may well be the first class.
    return class_named("--positive", name, classes, fault, by_order=False)
