"""The sentences that open a report, each of which is good news, bad news or neither."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

FindingState = Literal["good", "unclear", "bad"]

_WORST_FIRST = ("bad", "unclear", "good")
_MOST_TARGETS = 5


@dataclass(frozen=True)
class Finding:
    """A conclusion in words. It is `unclear` unless its interval settles the question."""

    state: FindingState
    text: str


def finding_state(*, good: bool, bad: bool) -> FindingState:
    """Names the state of a finding. Bad news outweighs good."""
    if bad:
        return "bad"
    return "good" if good else "unclear"


def join_findings(by_target: Iterable[Finding]) -> Finding:
    """Joins the targets' findings into one, which tells of the worst few and has their state."""
    ordered = sorted(by_target, key=lambda finding: _WORST_FIRST.index(finding.state))
    text = " ".join(finding.text for finding in ordered[:_MOST_TARGETS])
    return Finding(ordered[0].state, text)


def for_target(target: str, targets: Sequence[str]) -> str:
    """Names a target within a sentence, unless it is the only one."""
    return f" for {target}" if len(targets) > 1 else ""
