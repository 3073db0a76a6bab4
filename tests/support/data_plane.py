"""One model's path from rows to a reply, with no transport. It needs a running event loop."""

import asyncio
import time

from demur.core.answers import Answers
from demur.server.budget import Budget
from demur.server.costs import RowCosts
from demur.server.data_plane import Call, Request
from demur.server.served import Served
from demur.server.settings import Settings
from demur.server.shared_state import SharedState


def served_alone(ensemble, costs=None, budget=None, max_queue_ms=60_000):
    settings = Settings(repository=ensemble.directory, max_queue_ms=max_queue_ms)
    costs, budget = costs or RowCosts.measured(ensemble, False), budget or Budget(2**29, 60)
    return Served(ensemble, costs, settings, SharedState(), budget)


def answer(served, rows, read=None, **options):
    """A future of the reply, or of the error."""
    outcome = asyncio.get_running_loop().create_future()
    kind = served.ensemble.input
    request = Request(
        read=lambda: kind.from_flat(read() if read else rows),
        render=Answers.reply,
        row_count=len(rows),
        **options,
    )
    Call(served, time.perf_counter(), outcome.set_result, lambda: request)
    return outcome
