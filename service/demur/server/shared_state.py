"""The state that a server's workers share.

None of it is in a file, which could be cleaned away or fill up. A lone worker has it to itself.
Otherwise it lives in the supervisor, and workers call it there.
"""

from dataclasses import dataclass, field
from pathlib import Path

from demur.pipeline.stale import RecentRows
from demur.server.monitoring.counters import Counters


class Roster:
    """Records whether the workers have started, and which version of each model they serve."""

    def __init__(self, starting: bool = False) -> None:
        self._starting = starting
        self._versions: dict[str, str] = {}

    def is_starting(self) -> bool:
        """Returns True until all of the server's first workers have loaded."""
        return self._starting

    def note_started(self) -> None:
        self._starting = False

    def note_serving(self, versions: dict[str, str]) -> None:
        self._versions |= versions

    def as_served(self, directories: list[Path]) -> list[Path]:
        """Returns these bundles' directories, each at the version that is served now.

        A worker that replaces another must not go back to the versions of start-up.
        """
        return [
            path.with_name(self._versions.get(path.parent.name, path.name)) for path in directories
        ]


@dataclass(frozen=True)
class SharedState:
    """The objects that all workers see. Under a supervisor, calls to them cross a pipe."""

    roster: Roster = field(default_factory=Roster)
    counters: Counters = field(default_factory=Counters.alone)
    # One for all versions and workers, so that no stale row gets past by reaching another.
    recent_rows: RecentRows = field(default_factory=RecentRows)
