"""What people read in place of the four decisions. The API's values never change."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    """Gives a user's word for each decision, or else the decision's own name."""

    given: Mapping[str, str]

    def __getitem__(self, decision: str) -> str:
        return self.given.get(decision, decision)

    @property
    def traded(self) -> str:
        """What a row that gets `trade` is, as in "the rows are traded"."""
        return f'marked "{self["trade"]}"' if "trade" in self.given else "traded"

    @property
    def trades(self) -> str:
        """The plural noun for such rows."""
        return f"rows {self.traded}" if "trade" in self.given else "trades"
