"""The words and charts for a reviewer that the heads for classes and for findings share."""

from collections.abc import Mapping, Sequence
from typing import Any

from demur.core.answer_view import Dot, DotChart, percent, times_the_limit
from demur.core.replies import Reason
from demur.heads.head import Members

_MOST_CHARTS = 3


def chance_charts(
    labels: Sequence[str], mean: Mapping[str, float], members: Members
) -> list[DotChart] | None:
    """Draws each member's probability of the first few of these labels."""
    if members is None:
        return None
    return [_chance_chart(label, mean[label], members) for label in labels[:_MOST_CHARTS]]


def _chance_chart(label: str, together: float, members: Sequence[Mapping[str, Any]]) -> DotChart:
    lines = [
        Dot(f"member {position}", member[label], ends=(0, member[label]))
        for position, member in enumerate(members)
    ]
    lines.append(Dot("together", together, ends=(0, together), whole=True))
    return DotChart(f"Each member's probability of {label}", lines, of_shares=True)


def disagreement_on(label: str, reason: Reason, members: Members) -> list[str]:
    """Says how far the members' probabilities of one label lie apart."""
    sentences = []
    chances = [member[label] for member in members or () if member[label] is not None]
    if chances:
        lowest, highest = percent(min(chances)), percent(max(chances))
        sentences.append(f"Their chances of “{label}” run from {lowest} to {highest}.")
    if reason.threshold:
        extent = times_the_limit(reason.value, reason.threshold)
        sentences.append(f"The disagreement is {extent}.")
    return sentences
