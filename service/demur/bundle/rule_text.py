"""What a version's own rule does, in words."""

from collections.abc import Mapping
from typing import Any

from demur.errors import quoted


def rule_text(model: Mapping[str, Any]) -> str | None:
    """`model` is as `describe` gives it. None for the likeliest class, or a plain mean."""
    if model["edge"] is not None:
        return (
            "A position follows the forecast's sign, and grows with what is left of it after a "
            f"cost of {model['edge']:g}. A row whose forecast is within that cost gets none."
        )
    if model["positive"] is None:
        return None
    label = f"label is {quoted(model['positive'])} {cuts_text(model['cuts'])}."
    if model["calibration"]["by"]:
        return f"Each subgroup has cuts of its own. For any other row, the {label}"
    return f"The {label}"


def cuts_text(cuts: Mapping[str, float]) -> str:
    review = f", and up to {cuts['rule_in']:.4g} a person reviews it"
    low = f"from a probability of {cuts['rule_out']:.4g}"
    return low + review * (cuts["rule_in"] > cuts["rule_out"])
