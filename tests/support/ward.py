"""A ward whose diagnoses come in an order that depends on what the model said."""

from collections import defaultdict

import numpy as np

import demur
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.people import SERVER

from . import labelled

BIAS = -2.5  # about one patient in five is ill
SENSITIVITY = SPECIFICITY = 0.8


def model(out):
    cuts = {"positive": "yes", "sensitivity": SENSITIVITY, "specificity": SPECIFICITY}
    rows = labelled.class_rows(3000, bias=BIAS)
    return demur.calibrate(labelled.classifier(out, bias=2 * BIAS), rows, target="y", **cuts)


class Ward:
    """`wait(day, is_flagged, is_ill)` gives the days until a diagnosis comes, or None for never."""

    def __init__(self, journal, wait, seed=0, patients_a_day=100):
        self._journal, self._wait, self._count = journal, wait, patients_a_day
        self._random = np.random.default_rng(seed)
        self._due = defaultdict(list)
        self.day = 0

    def live_a_day(self, missed=1 - SENSITIVITY, flagged=1 - SPECIFICITY):
        """Admits patients on whom the model errs at these rates, and reports what is due."""
        is_ill = self._random.random(self._count) < 0.2
        errs = self._random.random(self._count) < np.where(is_ill, missed, flagged)
        is_flagged = is_ill != errs
        clear_cases = np.where(is_flagged[:, None], [1.6, -1.0, 0.0], [-1.0, 1.0, 0.0])
        reply = self._journal.ask(clear_cases, [])
        for row, prediction in enumerate(reply.predictions):
            assert prediction.before_stops == "trade"
            wait = self._wait(self.day, is_flagged[row], is_ill[row])
            if wait is not None:
                diagnosis = Outcome(reply.id, "yes" if is_ill[row] else "no", row)
                self._due[self.day + wait].append(diagnosis)
        if due := self._due.pop(self.day, None):
            outcomes.record(self._journal.database, self._journal.version.model, due, SERVER)
        self.day += 1

    def days_to_a_stop(self, most, **rates):
        for day in range(1, most + 1):
            self.live_a_day(**rates)
            if self._journal.is_stopped():
                return day
        return None


def together(day, is_flagged, is_ill):
    return 0


def flagged_first(day, is_flagged, is_ill):
    return 0 if is_flagged else 10


def others_every_tenth_day(day, is_flagged, is_ill):
    return 0 if is_flagged else 9 - day % 10


def flagged_last(day, is_flagged, is_ill):
    return 10 if is_flagged else 0


def others_only_if_ill(day, is_flagged, is_ill):
    if is_flagged:
        return 0
    return 3 if is_ill else None
