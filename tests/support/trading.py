"""Days of the market in `rules`, traded through a journal."""

import numpy as np

from support import labelled, rules

STOCKS = 10
# The edge that `rules.forecaster` expects, made so strong that a few weeks prove it.
STRONG = 4 * rules.EDGE


class Market:
    """Goes on from day to day, with an edge that each call gives anew."""

    def __init__(self, journal, seed=7):
        self.journal = journal
        self.seed = seed
        self.day = 0
        self.traded = []  # each row's date, prediction and return

    def ask(self, days, edge, **context):
        """Returns the answer's id and the returns, which nobody has told yet."""
        frame = rules.days(self.day + days, self.seed, edge).iloc[self.day * STOCKS :]
        self.day += days
        dates = frame.date.astype(str).str[:10].tolist()
        rows = frame[labelled.FEATURES].to_numpy(np.float64)
        reply = self.journal.ask(rows, [{"date": date, **context} for date in dates])
        self.traded += zip(dates, reply.predictions, frame.y, strict=True)
        return reply.id, frame.y.tolist()

    def trade(self, days, edge, **context):
        self.journal.tell(*self.ask(days, edge, **context))

    def until_stopped(self, edge=-STRONG, **context):
        for _ in range(20):
            self.trade(3, edge, **context)
            if self.journal.is_stopped():
                return
        raise AssertionError("the breaker never tripped")
