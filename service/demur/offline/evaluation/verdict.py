"""Whether labelled rows bear a promise out, break it, or can't tell."""

import math
from dataclasses import dataclass

from scipy.special import betainc, betaincinv

from demur.errors import quoted
from demur.offline.tasks.scoring import Facts

_CHANCE = 0.05


@dataclass(frozen=True)
class _Claim:
    what: str
    rate: float
    rows: int
    limit: float
    worth: float  # of a row, in independent ones

    @property
    def upper(self) -> float:
        """Clopper and Pearson's bound."""
        wrong, right = self._counts
        return float(betaincinv(wrong + 1, right, 1 - _CHANCE)) if right else 1.0

    @property
    def broken(self) -> bool:
        wrong, right = self._counts
        return bool(wrong and betainc(wrong, right + 1, self.limit) < _CHANCE)

    @property
    def _counts(self) -> tuple[float, float]:
        return self.rate * self.rows * self.worth, (1 - self.rate) * self.rows * self.worth

    def __str__(self) -> str:
        if not self.rows:
            return f"there are no {self.what}"
        return (
            f"{round(self.rate * self.rows):,} of {self.rows:,} {self.what} ({self.rate:.1%}) were "
            f"traded in error, against the promised {self.limit:.1%}"
        )

    @property
    def bounded(self) -> str:
        upper = math.ceil(1000 * self.upper) / 1000
        return f"{self}, and the true share could be up to {upper:.1%} (95% bound)"


def verdict(evidence: Facts, seen: bool) -> Facts:
    """Its `state` is none, kept, unclear or broken. `seen` rows were fitted to."""
    promise = evidence["model"]["promise"]
    if not promise:
        return _said("none", "This version makes no promise about its errors.")
    if list(evidence["tolerance"] or ()) != (promise["tolerance"] or []):
        return _said("unclear", "Can't tell: the promise is about another tolerance.")
    claims = _claims(evidence)
    if broken := [str(it) for it in claims if it.broken]:
        why = f"{'; '.join(broken)}. Chance is unlikely to explain it."
        return _said("broken", f"These rows break the promise: {why}")
    open_ = [it for it in claims if it.upper > it.limit]
    figures = "; ".join(it.bounded for it in open_ or claims)
    if claims[0].worth < 1:
        figures += f". As in calibration, {1 / claims[0].worth:.1f} rows count as one"
    if seen:
        return _said("unclear", f"Can't tell, since the model was fitted to these rows: {figures}.")
    if open_:
        return _said("unclear", f"Can't tell from these rows whether the promise holds: {figures}.")
    return _said("kept", f"These rows bear the promise out: {figures}.")


def _claims(evidence: Facts) -> list[_Claim]:
    promise, calibration = evidence["model"]["promise"], evidence["model"]["calibration"]
    worth = calibration["independent_rows"] / calibration["data"]["rows"] if calibration else 1
    trades = evidence["decisions"]["trade"]
    claims = [_Claim("trades", trades["error"] or 0, trades["rows"], promise["max_error"], worth)]
    for name, limit in promise["max_miss"].items():
        own = evidence["by_class"].get(name, {"traded_wrong": 0, "rows": 0})
        what = f"rows of the class {quoted(name)}"
        claims.append(_Claim(what, own["traded_wrong"], own["rows"], limit, worth))
    return claims


def _said(state: str, text: str) -> Facts:
    return {"state": state, "text": text}
