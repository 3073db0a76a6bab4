"""Keeps every replica's counts, so that a scrape is whole whichever replica answers it."""

from demur.server.monitoring.counters import Block


class ReplicaCounts:
    def __init__(self) -> None:
        # A replica's last report outlives it, so that no counter falls.
        self._reports: dict[str, list[Block]] = {}

    async def exchange(self, replica: str, own: list[Block], wanted: bool) -> list[Block]:
        self._reports[replica] = own
        return [block for blocks in self._reports.values() for block in blocks] if wanted else []
