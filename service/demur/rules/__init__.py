"""The rules: how an estimate becomes an answer. A new one is a file here, and a line below."""

from collections.abc import Mapping
from typing import Any

from demur.heads.head import HeadType
from demur.rules.cuts import CutsRule
from demur.rules.edge import EdgeRule
from demur.rules.likeliest_class import LikeliestClassRule
from demur.rules.likely_findings import LikelyFindingsRule
from demur.rules.rule import Rule
from demur.rules.tolerance import ToleranceRule

RULES: dict[str, type[Rule]] = {
    ToleranceRule.name: ToleranceRule,
    EdgeRule.name: EdgeRule,
    LikeliestClassRule.name: LikeliestClassRule,
    CutsRule.name: CutsRule,
    LikelyFindingsRule.name: LikelyFindingsRule,
}


def implied_rule(values: Mapping[str, Any], head: HeadType) -> str:
    """Names the rule that a manifest's keys, or a calibration's options, choose without a name."""
    for name, rule in RULES.items():
        if rule.chosen_by and values.get(rule.chosen_by) is not None:
            return name
    return head.default_rule
