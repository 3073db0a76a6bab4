"""A desk that trades ten stocks in three sectors, and keeps its own account of what it made."""

import numpy as np

import demur
from demur.journal import limits
from demur.journal.feedback import money, outcomes
from demur.journal.feedback.matching import Outcome
from demur.people import SERVER

from . import labelled, panels, rules
from .journal import LocalJournal

SECTORS = ("banks", "oil", "chips")
STRONG = [1.2, -1.0, 0.0]  # a long position, of about 0.3


def desk_model(out):
    """Versions 2 and 4 have an edge and other members than each other. 1 and 3 have no edge."""
    rows = rules.days(400)
    rows["sector"] = np.resize(SECTORS, len(rows))
    for edge in (rules.EDGE, 1.1 * rules.EDGE):
        options = {"edge": rules.COST, "time_column": "date", "by": "sector"}
        demur.calibrate(rules.forecaster(out, edge), rows, target="y", **options)
    return out


def profit_of(position, value):
    return position * value - abs(position) * rules.COST


def value_for(profit, position):
    """The outcome by which this position makes that profit."""
    return (profit + abs(position) * rules.COST) / position


def contexts_on(day, count):
    (date,) = panels.dates(1, day)
    return [{"date": str(date), "sector": SECTORS[row % 3]} for row in range(count)]


def strong_rows(count, seed):
    """Rows that trade, and that differ enough not to be taken for stale."""
    noise = np.random.default_rng([seed, 7]).normal(size=(count, len(labelled.FEATURES)))
    return np.array(STRONG) + 0.05 * noise


class TradingJournal(LocalJournal):
    def trade(self, day, profits, dated=True):
        """Takes a position for each profit, and returns the outcomes that would make those."""
        contexts = contexts_on(day, len(profits))
        if not dated:
            contexts = [{"sector": context["sector"]} for context in contexts]
        answers = self.ask(strong_rows(len(profits), day), contexts)
        pairs = zip(profits, answers.predictions, strict=True)
        return [
            Outcome(answers.id, value_for(profit, prediction.position), row)
            for row, (profit, prediction) in enumerate(pairs)
        ]

    def report(self, given):
        return outcomes.record(self.database, self.version.model, given, SERVER)

    def limit(self, **wanted):
        limits.change(self.database, self.version.model, wanted, SERVER, "a drill")

    @property
    def money(self):
        return money.report(self.database, self.version.model)["money"]

    def reasons(self):
        """Those of a row that the gate would trade."""
        (prediction,) = self.ask(strong_rows(1, 0), contexts_on(0, 1)).predictions
        return rules.codes(prediction)
