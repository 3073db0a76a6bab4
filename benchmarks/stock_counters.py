"""`demur`, counting with prometheus-client. Set PROMETHEUS_MULTIPROC_DIR for its multiprocess mode.

Each series is looked up once, and each counter is raised once for a batch.
"""

import functools
import time
from collections import Counter as Tally

import numpy as np
from prometheus_client import Counter, Histogram

from demur.cli.main import main
from demur.core.replies import DECISIONS
from demur.pipeline.predictor import AnsweredBatch
from demur.server.monitoring.metrics import RequestMetrics, RowMetrics
from demur.server.monitoring.series import SECONDS

_SIGNAL_EDGES = [step * 10.0**power for power in range(-3, 1) for step in (1, 1.5, 2, 3, 5, 7)]
_SIZES = [2.0**power for power in range(15)]

counter = functools.cache(Counter("counted", "Anything.", ["name", "value"]).labels)
signal = functools.cache(Histogram("signal", "Of rows.", ["column"], buckets=_SIGNAL_EDGES).labels)
seconds = functools.cache(Histogram("seconds", "Waits.", ["name"], buckets=SECONDS).labels)
batch_rows = Histogram("batch_rows", "Rows that ran together.", buckets=_SIZES)


def observe(_: RowMetrics, answers: AnsweredBatch, waited: float) -> None:
    batch_rows.observe(answers.batch.row_count)
    seconds("queue").observe(waited)
    for decision in set(answers.decisions):
        counter("decision", DECISIONS[decision]).inc(answers.decisions.count(decision))
    if answers.reason_codes:
        for code, count in Tally(answers.reason_codes).items():
            counter("reason", code).inc(count)
    for member, count in answers.furthest.items():
        counter("stray", member).inc(count)
    counter("share", "epistemic").inc(answers.epistemic_share)
    counter("share", "aleatoric").inc(max(answers.batch.row_count - answers.epistemic_share, 0))
    signals = answers.signals
    for row in signals.tolist() if isinstance(signals, np.ndarray) else signals:
        for column, value in enumerate(row):
            signal(column).observe(value)


def count(_: RequestMetrics, status: int, arrived: float) -> float:
    elapsed = time.perf_counter() - arrived
    counter("status", status).inc()
    seconds("request").observe(elapsed)
    return elapsed


# On import, which is how each worker gets them.
RowMetrics.observe = observe
RequestMetrics._count = count

if __name__ == "__main__":
    main()
