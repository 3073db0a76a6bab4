"""Finds the site that a move comes from, where the model wasn't calibrated by site.

Nothing is known of each site's calibration rows. So one is named only if its live rows are shown
to differ from the other sites', and those still look as usual.
"""

import math
from collections.abc import Iterator

import msgspec

from demur.arrays import Bools
from demur.core.context import Context, Contexts, key_of
from demur.core.names import loose

# These name places. Any other key may name a person, who must not be kept among the totals.
SITE_KEYS = ("site", "hospital", "clinic", "ward", "scanner", "venue", "exchange", "region")

_MOST_SITES = 30  # for each key. The rows of further ones count among the rest.
_DOUBT = 0.01  # of ever naming a site whose rows are like the others'
_NEARLY_USUAL = 1 / 3  # of the site's own excess, which the rest may have


class Site(msgspec.Struct, array_like=True):
    name: str  # as it was first sent
    rows: int = 0
    met: int = 0


class SiteTally(msgspec.Struct):
    """How many rows of each site have met a move's condition, since that move was shown."""

    usual_share: float
    weight: float  # of one row, as evidence
    rows: int = 0
    met: int = 0
    by_key: dict[str, dict[str, Site]] = {}

    def add(self, contexts: Contexts, met: Bools, by: str | None) -> None:
        """Counts rows. `by` is the key of the model's subgroups, which tells nothing new."""
        sent = {key for context in contexts for key in context}
        site_keys = {
            key: loose(key) for key in sent if is_site(key) and loose(key) != loose(by or "")
        }
        self.rows += len(met)
        self.met += int(met.sum())
        for sent_key, key in site_keys.items():
            sites = self.by_key.setdefault(key, {})
            for context, has_met in zip(contexts, met.tolist(), strict=True):
                name = key_of(context.get(sent_key, ""))
                if name and (name in sites or len(sites) < _MOST_SITES):
                    site = sites.setdefault(name, Site(str(context[sent_key])))
                    site.rows += 1
                    site.met += has_met

    def forget(self, erased: Context) -> None:
        for key, name in erased.items():
            self.by_key.get(loose(key), {}).pop(key_of(name), None)

    def culprits(self) -> Iterator[tuple[str, str]]:
        """Yields the key and the name of each site that the move is shown to come from."""
        for key, sites in self.by_key.items():
            for site in sites.values():
                if site.rows < self.rows and self._stands_out(site):
                    yield key, site.name

    def _stands_out(self, site: Site) -> bool:
        rest = Site("", rows=self.rows - site.rows, met=self.met - site.met)
        excess, excess_of_rest = (part.met / part.rows - self.usual_share for part in (site, rest))
        if excess <= 0 or excess_of_rest > _NEARLY_USUAL * excess:
            return False
        # Two unknown shares against the best single one, which may be compared at any time.
        apart = sum(self._log_chance_of_any_share(part) for part in (site, rest))
        counts = [count for count in (self.met, self.rows - self.met) if count]
        together = self.weight * sum(count * math.log(count / self.rows) for count in counts)
        return apart - together >= math.log(_MOST_SITES * len(self.by_key) / _DOUBT)

    def _log_chance_of_any_share(self, site: Site) -> float:
        met, unmet = self.weight * site.met, self.weight * (site.rows - site.met)
        return math.lgamma(met + 1) + math.lgamma(unmet + 1) - math.lgamma(met + unmet + 2)


def is_site(key: str) -> bool:
    return loose(key) in SITE_KEYS
