"""`demur tour`, as a newcomer follows it in a terminal and on the page."""

import contextlib
import re
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from support.browser import browser_page
from support.desk import expect_text
from support.server import DEMUR, PATIENCE_S, environment

# `make run` and `make tour` install none of these.
HEAVY = ("torch", "onnxscript", "pandas", "sklearn", "matplotlib", "jinja2")


@contextlib.contextmanager
def touring(folder):
    """On leaving, it checks that the tour left no file, and didn't touch the user's journal."""
    for name in ("absent", "temporary", "here"):
        (folder / name).mkdir()
    for name in HEAVY:
        (folder / f"absent/{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    env = environment(
        {"TMPDIR": str(folder / "temporary"), "DEMUR_JOURNAL": f"sqlite:///{folder}/here/own.db"}
    )
    env["PYTHONPATH"] = ":".join(filter(None, [str(folder / "absent"), env.get("PYTHONPATH")]))
    env["DEMUR_API_KEY"] = "the user's own"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [*DEMUR, "tour"], cwd=folder / "here", env=env, text=True, **pipes
    ) as tour:
        try:
            yield tour
        finally:
            tour.terminate()
            tour.wait(PATIENCE_S)
    assert [*(folder / "here").iterdir(), *(folder / "temporary").glob("demur-tour-*")] == []


def read_step(tour):
    """Returns what the tour prints until it waits, and the address that it says to look at."""
    lines = []
    for line in tour.stdout:
        if line.startswith("Press Enter"):
            return " ".join(lines), lines[-1]
        lines.append(line.strip())
    pytest.fail("\n".join(lines))


def press_enter(tour):
    tour.stdin.write("\n")
    tour.stdin.flush()


def test_the_tour_shows_the_whole_cycle_without_pytorch_and_leaves_nothing_behind(tmp_path):
    # For each step: a pattern in the terminal, and a place on the page with its words.
    steps = [
        ("got `abstain`, with the reason `silent`", "#models", "silent trial"),
        ("at most 45% of trades lose", "#models", "silent trial"),
        (r"profit +[1-9].* position 0.5 and drawdown 50", "#models", "Drawdown"),
        (r"\$ demur compare .* better +shadow", "#models", "version 2"),
        ("version 4 is promoted", "#events", "It won in the shadow"),
        (r"TRIPPED .* positions lose [\d.]+ after costs", "#stops", "Stopped by the breaker"),
        ("gate alone would have said “trade”.* The breaker had stopped", "#answers", "SIM"),
        ("show that at most 45% of trades lose", "#stops", "Stopped by the breaker"),
        ("Version 4 may trade again", "#models", "reset the breaker"),
    ]
    with touring(tmp_path) as tour, browser_page() as page:
        for number, (pattern, place, words) in enumerate(steps, start=1):
            printed, address = read_step(tour)
            assert re.search(pattern, printed), printed
            page.goto(address)
            page.reload()
            expect_text(page, "#banner", f"Simulated data. Step {number} of 9")
            expect_text(page, place, words)
            if number < len(steps):
                press_enter(tour)
        page.goto("about:blank")
    # It was ended by a signal, and took its server with it.
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(address).port))
