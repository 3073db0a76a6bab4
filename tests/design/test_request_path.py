"""A newcomer can follow a request by reading a dozen files. The architecture page lists them."""

import json
import re
import sys
from pathlib import Path

from demur.signals import SIGNALS
from support import labelled
from support.server import Server

# Notes the files whose functions run from a request's first byte until its reply is written.
TRACING_SERVER = """
import json, sys
from demur.cli.main import main
from demur.transports.http.protocol import PredictProtocol
from demur.signals import SIGNALS

for name in json.loads(sys.argv.pop(1)):
    del SIGNALS[name]
log, crossed = open(sys.argv.pop(1), "w", buffering=1), set()
receive, send = PredictProtocol.data_received, PredictProtocol._send

def note(frame, event, argument):
    if event == "call" and frame.f_globals.get("__name__", "").startswith("demur."):
        crossed.add(frame.f_globals["__name__"].removeprefix("demur.").replace(".", "/") + ".py")

def data_received(self, data):
    sys.setprofile(note)
    receive(self, data)

def _send(self, reply):
    sys.setprofile(None)
    print(json.dumps(sorted(crossed)), file=log)
    crossed.clear()
    send(self, reply)

PredictProtocol.data_received, PredictProtocol._send = data_received, _send
main()
"""
# They check the caller's key and count the request, and never touch a row or an answer.
BESIDE_THE_PATH = {"server/access.py", "server/monitoring/metrics.py"}
# The page describes a model with these. Each further signal adds its own file to the path.
DESCRIBED_SIGNALS = {"disagreement", "risk", "loss_chance", "novelty"}
ARCHITECTURE = Path(__file__).parents[2] / "docs/explanation/architecture.md"


def test_a_lone_row_crosses_at_most_twelve_files(tmp_path, monkeypatch):
    further = sorted(SIGNALS.keys() - DESCRIBED_SIGNALS)
    for name in further:
        monkeypatch.delitem(SIGNALS, name)
    labelled.regressor(tmp_path / "models/gauge")
    command = [sys.executable, "-c", TRACING_SERVER, json.dumps(further), tmp_path / "log"]
    with Server("serve", tmp_path / "models", command=command) as server:
        for _ in range(10):
            assert server.predict("gauge", [[0.5, -0.5, 0.0]]).status_code == 200
    # The server's own timers run during some requests, but not during all.
    traces = (tmp_path / "log").read_text().splitlines()
    path = set.intersection(*(set(json.loads(line)) for line in traces)) - BESIDE_THE_PATH
    assert len(path) <= 12
    section = ARCHITECTURE.read_text().split("## The path of a request")[1].split("\n## ")[0]
    assert path == set(re.findall(r"^\| \d+ \| `(\S+\.py)`", section, re.MULTILINE))
