"""Random lives of a model on a real server: no stop and no promise is ever lost.

LIVES=200 draws more of them.
"""

import contextlib
import itertools
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import demur
from demur.errors import DemurError
from support import labelled
from support.commands import run
from support.outcomes import SURE, send
from support.server import Server

HELD_OUT = labelled.class_rows(600, seed=1)
PICKS = st.integers(0, 5)


class Version(NamedTuple):
    members: int  # their seed
    promised: bool


class Life(RuleBasedStateMachine):
    """Its own fields say what should be so, by the manual's rules."""

    def __init__(self):
        super().__init__()
        self.files, self.running = contextlib.ExitStack(), contextlib.ExitStack()
        root = Path(self.files.enter_context(tempfile.TemporaryDirectory()))
        self.model = root / "m"
        self.journal = f"sqlite:///{root}/j.db"
        self.versions = {}
        self.live = None
        self.promoted = None
        self.stopped_members = set()
        self.open_stop = None
        self.halted = False
        self.loaded_for = None
        self.ids, self.answered = itertools.count(), {}  # by id, the version that traded

    def teardown(self):
        self.running.close()
        self.files.close()

    @property
    def newest(self):
        return self.versions[max(self.versions)]

    def add(self, members, promised):
        self.versions[len(self.versions) + 1] = Version(members, promised)

    def is_stopped(self, number):
        return self.open_stop is not None or self.versions[number].members in self.stopped_members

    def current(self):
        promising = [number for number, version in self.versions.items() if version.promised]
        return self.promoted or max(promising)

    @initialize(tripped=st.booleans())
    def begin(self, tripped):
        self.retrain()
        self.restart()
        if tripped:
            self.trip()

    @rule(members=st.integers(0, 2))
    def export(self, members):
        labelled.classifier(self.model, seed=members)
        self.add(members, promised=False)

    @rule(limit=st.sampled_from([0.15, 0.2, 0.0001]))
    def calibrate(self, limit):
        with contextlib.suppress(DemurError):  # the last limit can't be certified
            demur.calibrate(self.model, HELD_OUT, target="y", max_error=limit)
            self.add(self.newest.members, promised=True)

    @rule()
    def retrain(self):
        self.export(members=len(self.versions))
        self.calibrate(0.15)

    @rule(keeps_promise=st.booleans())
    def thresholds(self, keeps_promise):
        step = len(self.versions)
        change = f"novelty.abstain={100 + step}" if keeps_promise else f"risk.reduce=0.1{step}1"
        run("thresholds", self.model, "--set", change, "--why=a trial")
        self.add(self.newest.members, keeps_promise and self.newest.promised)

    @rule(drop=st.booleans())
    def promote(self, drop):
        self.switch_to(max(self.versions), drop)

    @rule(pick=PICKS, drop=st.booleans())
    def roll_back(self, pick, drop):
        self.switch_to(1 + pick % len(self.versions), drop)

    def switch_to(self, number, drop):
        command = ("promote", self.model / str(number))
        version = self.versions[number]
        if self.versions[self.current()].promised and not version.promised:
            if not drop:
                with pytest.raises(DemurError, match="--drop-promise"):
                    run(*command)
                return
            command += ("--drop-promise", "--why=asked for")
        run(*command)
        self.live = self.promoted = number
        if version.promised and version.members != self.open_stop:
            self.open_stop = None

    @rule()
    def restart(self):
        self.running.close()
        server = Server("serve", self.model, "--journal", self.journal)
        self.server = self.running.enter_context(server)
        self.live = self.current()

    @precondition(lambda self: self.versions[self.live].promised and not self.is_stopped(self.live))
    @rule()
    def trip(self):
        id = self.server.predict("m", [SURE] * 40).json()["id"]
        send(self.server, "m", *({"id": id, "row": row, "value": "no"} for row in range(40)))
        self.open_stop = self.versions[self.live].members
        self.stopped_members.add(self.open_stop)

    @precondition(lambda self: self.stopped_members)
    @rule()
    def reset(self):
        self.server.http.post("/v1/models/m/breaker/reset").raise_for_status()
        self.stopped_members -= {self.open_stop, self.versions[self.live].members}
        self.open_stop = None

    @rule()
    def halt_or_resume(self):
        run("resume" if self.halted else "halt", "m", "--why=a drill", "--journal", self.journal)
        self.halted = not self.halted

    @precondition(lambda self: self.answered)
    @rule(pick=PICKS)
    def retry(self, pick):
        id = list(self.answered)[pick % len(self.answered)]
        held = self.halted or self.is_stopped(self.answered[id]) or self.is_stopped(self.live)
        assert self.trades("m", id=id) == (not held), "a retry"

    def trades(self, path, **options):
        (prediction,) = self.server.predict(path, [SURE], **options).json()["predictions"]
        return prediction["size"] > 0

    @invariant()
    def only_what_is_stopped_abstains(self):
        # A server keeps only a few versions loaded, and loading all at every step would be slow.
        for number in {2, *list(self.versions)[-3:]}:
            held = self.halted or self.is_stopped(number)
            assert self.trades(f"m/versions/{number}") == (not held), f"version {number}"
        id = f"order {next(self.ids)}"
        if self.trades("m", id=id):
            assert not (self.halted or self.is_stopped(self.live)), "the live version"
            self.answered[id] = self.live

    @invariant()
    def the_promise_stays(self):
        served = self.server.http.get("/v1/models/m").json()
        assert bool(served["promise"]) == self.versions[self.live].promised, "the promise"
        assert served["version"] == str(self.live)
        state = (len(self.versions), self.promoted)
        if self.loaded_for != state:
            assert demur.load(self.model).metadata()["version"] == str(self.current()), "in process"
            self.loaded_for = state


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=int(os.environ.get("LIVES", 6)), stateful_step_count=20)
