"""What people read in place of the four decisions. The API's values never change."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    given: Mapping[str, str]

    def __getitem__(self, decision: str) -> str:
        return self.given.get(decision, decision)

    @property
    def traded(self) -> str:
        return f'marked "{self["trade"]}"' if "trade" in self.given else "traded"

    @property
    def trades(self) -> str:
        return f"rows {self.traded}" if "trade" in self.given else "trades"
