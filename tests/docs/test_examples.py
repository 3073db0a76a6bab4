"""Follows the manual as a reader would: page by page, in a folder with a copy of `models`.

A fenced block is treated according to its first line:

- `sh` is run, one command at a time. Each must succeed, and each `curl` must get status 200.
  One that ends in `# refused` must fail instead.
- `python` is run. The blocks of one page share a namespace.
- `text` shows output. The block before it must have printed each of its lines.
- One with `title="NAME"` is a file for the reader to save, and is saved under that name.
"""

import contextlib
import glob
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from demur.bundle import store
from demur.cli.main import app
from demur.errors import DemurError
from support import clients, onnx_members, stays
from support.server import PATIENCE_S, Server

ROOT = Path(__file__).parents[2]
# These show excerpts of the source, and signatures.
EXCERPTS_ONLY = {"architecture.md", "python.md"}
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if page.name not in EXCERPTS_ONLY
]

# Commands that start like this aren't run. Those of `demur` must still parse.
EXEMPT = {
    "make |pip ": "installs packages",
    "docker ": "needs a container engine",
    "kubectl |serve deploy ": "needs a Kubernetes or Ray cluster",
    "python -m benchmarks|demur bench ": "is a benchmark",
    "python examples/pictures.py": "needs torchvision, and is run by a benchmark",
    "demur .* my-models/news": "needs the reader's own encoders",
    "demur .* my-models/large": "needs the reader's own large members",
    "demur limit my-desk ": "needs the reader's own model with an edge",
    "demur serve .*--provider cuda": "needs a GPU",
    "demur serve .*postgresql://USER@HOST": "needs the reader's own database",
}

# Pages talk to this server, unless they start another.
SHARED_SERVER = "demur serve models --journal sqlite:///journal.db"

# The real curl, which also writes each status where a pipe doesn't take it.
CURL = """curl() { command curl --write-out '%{stderr}status=%{http_code}\\n' "$@"; }\n"""

NET = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, hidden):
        super().__init__(nn.Linear(2, hidden), nn.Tanh(), nn.Linear(hidden, 2))
"""


def blocks(page):
    """Returns each block's language, title and text."""
    fenced = r'(?ms)^( *)```(\w*)(?: title="([^"]+)")?\n(.*?)^\1```$'
    parts = re.findall(fenced, page.read_text())
    assert 2 * len(parts) == page.read_text().count("```"), "A block has an unknown form."
    return [(kind, title, re.sub(f"(?m)^{pad}", "", text)) for pad, kind, title, text in parts]


def commands(block):
    """A command goes on after a backslash, and until its quotes are closed."""
    command = ""
    for line in block.replace("\\\n", "").splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if words:
            yield command.strip()
        command = ""
    assert not command, f"A quote is never closed: {command}"


def parse(words):
    """Raises what `demur` would for an unknown, missing or malformed argument."""
    command, words = typer.main.get_command(app), words[1:]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("demur", words)


def succeed(*program):
    done = subprocess.run(program, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 0, f"{program[-1]}\n{done.stderr}"
    return done


class Reader:
    """Follows one page. Each method returns what was printed."""

    def __init__(self, shared_server, trained):
        self.server = self._shared_server = shared_server
        self.own_server = contextlib.ExitStack()
        self._trained = trained
        self._names = {}

    def python(self, code):
        code = self._addressed(code)
        if "import tritonclient" in code:
            return succeed(clients.PYTHON, "-I", "-c", code).stdout
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, self._names)
        return output.getvalue()

    def sh(self, block):
        return "".join(map(self._command, commands(block)))

    def _command(self, command):
        words = shlex.split(command, comments=True)
        if any(re.match(start, command) for start in EXEMPT):
            if words[0] == "demur":
                parse(words)
            return ""
        if words[0] != "demur":
            return self._in_shell(command)
        if command.endswith("# refused"):
            with pytest.raises(DemurError) as refusal:
                self._in_process(words)
            return f"error: {refusal.value}"
        if words[1] in ("serve", "demo"):
            return self._serve(words)
        if words[1] != "train":
            return self._in_process(words)
        return self._train(words)

    def _train(self, words):
        """Training is slow, and several pages make a first version alike, so that runs once."""
        out = words[words.index("--out") + 1]
        model = Path(out)
        if model.exists():
            return self._in_process(words)
        recipe = tuple(word for word in words if word != out)
        if recipe not in self._trained:
            printed = self._in_process(words)
            self._trained[recipe] = store.read(model / "1"), printed, out
            return printed
        bundle, printed, first_out = self._trained[recipe]
        store.write(bundle, model, store.read)
        return printed.replace(first_out, out)

    def _in_shell(self, command):
        done = succeed("bash", "-e", "-o", "pipefail", "-c", CURL + self._addressed(command))
        statuses = re.findall(r"status=(\d+)", done.stderr)
        assert statuses == ["200"] * command.count("curl "), f"{command}\n{done.stdout}"
        return done.stdout

    def _in_process(self, words):
        """This spares a second of imports. Of the shell's syntax, it knows only `*` and `>`."""
        words, file = (words[:-2], words[-1]) if words[-2] == ">" else (words, None)
        arguments = []
        for word in words[1:]:
            arguments += sorted(glob.glob(word)) or [word]  # noqa: PTH207
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
        if file:
            Path(file).write_text(result.stdout)
        return result.stdout

    def _serve(self, words):
        self.own_server.close()
        self.server = self._shared_server
        if words != SHARED_SERVER.split():
            self.server = self.own_server.enter_context(Server(*words[1:]))
        ready = self.server.http.get("/health/ready")
        assert ready.status_code == 200, ready.text
        return self.server.log

    def _addressed(self, text):
        text = text.replace("127.0.0.1:8000", f"127.0.0.1:{self.server.port}")
        hosts = set(re.findall(r"https?://([^/\s\"']+)", text))
        assert hosts <= {f"127.0.0.1:{self.server.port}"}, "Examples must call 127.0.0.1:8000."
        return text


def readme_files():
    """Writes the members and the table that the README exports."""
    import torch

    Path("net.py").write_text(NET)
    torch.manual_seed(0)
    modules = [runpy.run_path("net.py")["Net"](hidden=64) for _ in range(2)]
    for number, module in enumerate(modules):
        torch.save(module.state_dict(), f"run{number}.pt")
    table = np.random.default_rng(0).normal(size=(100, 3))
    np.savetxt("train.csv", table, delimiter=",", header="a,b,y", comments="")


def market_files():
    """Made-up days with the `market` demo's columns, and the same days when far more volatile."""
    random, header = (
        np.random.default_rng(0),
        "return_1d,return_5d,return_21d,volatility_5d,volatility_21d,range",
    )
    rows = random.normal([0, 0.2, 0.8, 0.7, 0.8, 1, 0], [0.6, 1.2, 2, 0.1, 0.1, 0.2, 0.7], (600, 7))
    frame = pd.DataFrame(rows, columns=[*header.split(","), "next_return"])
    days = pd.date_range("2020-01-01", periods=600)
    frame.assign(date=days).to_csv("returns.csv", index=False)
    later = days + pd.Timedelta(days=600)
    (0.99 * frame[:200]).assign(date=later[:200], year=later.year[:200]).to_csv("later.csv")
    stocks = {"AMD": frame[:300], "GE": frame[300:], "NEW": frame[:12]}
    parts = (part.assign(symbol=name, date=days[: len(part)]) for name, part in stocks.items())
    pd.concat(parts).to_csv("stocks.csv", index=False)
    (4 * frame).to_csv("crisis.csv", index=False)


def calibrating_files():
    """The clinic's calibration set, as if each patient had come twice."""
    header, *lines = Path("models/clinic/calibrate.csv").read_text().splitlines()
    visits = [f"{line},p{number // 2}" for number, line in enumerate(lines)]
    Path("visits.csv").write_text("\n".join([f"{header},patient", *visits]))
    market_files()


def picture_files():
    """Three folders, members that were trained on the first, and what the example would write."""
    import torch

    from support import pictures

    shutil.copytree(pictures.bundle(Path(), 100).parent, "my-models/pictures")
    shutil.rmtree("models/cells")
    for seed, name in enumerate(("held", "test"), 1):
        pictures.folder(Path(name), 160 // seed**3, seed)
    Path("cells.py").write_text("from support import pictures\nNet = lambda: pictures.members()[0]")
    for number, module in enumerate(pictures.members(2)):
        torch.save(module.state_dict(), f"cells{number}.pt")


def input_files():
    """Pictures, and members and long tables of stays."""
    picture_files()
    for seed, name in enumerate(("stays", "stays-held")):
        onnx.save(stays.member(seed, takes_lengths=True), f"stay{seed}.onnx")
        stays.long_table(stays.stays(200, seed)).to_csv(f"{name}.csv", index=False)


def member_files():
    """Writes the tutorial's networks, by its own lines, and members and tables with findings."""
    (_, file, network), (_, _, training), *_ = blocks(ROOT / "docs/tutorial/own-networks.md")
    Path(file).write_text(network)
    exec(training, {})
    random = np.random.default_rng(0)
    for number, slope in enumerate((7, 9)):
        onnx.save(onnx_members.linear(np.eye(2) * slope, [0, 0]), f"chest{number}.onnx")
    for name in ("chest", "chest-held"):
        rows = random.normal(size=(500, 2))
        table = np.hstack([rows, rows + random.normal(0, 0.2, rows.shape) > 0])
        pd.DataFrame(table, columns=["a", "b", "effusion", "mass"]).to_csv(
            f"{name}.csv", index=False
        )


# What a page supposes that the reader already has.
READERS_OWN = {
    "README.md": readme_files,
    "calibrating.md": calibrating_files,
    "members.md": member_files,
    "inputs.md": input_files,
}


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    # Only the versions that ship, since trying the manual in this checkout may have added others.
    later = shutil.ignore_patterns("[4-9]", "[1-9][0-9]", ".*")
    shutil.copytree(ROOT / "models", folder / "models", ignore=later)
    shutil.rmtree(folder / "models/market/3", ignore_errors=True)
    (folder / "models/market/rollout.json").unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setenv("no_proxy", "127.0.0.1")
        for name in [name for name in os.environ if name.startswith("DEMUR_")]:
            patch.delenv(name)
        with Server(*SHARED_SERVER.split()[1:]) as server:
            yield server


@pytest.fixture(scope="module")
def trained():
    return {}


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_work_as_written(page, shared_server, trained):
    shutil.rmtree("my-models", ignore_errors=True)  # so that no page leans on another's models
    if page.name in READERS_OWN:
        READERS_OWN[page.name]()
    reader = Reader(shared_server, trained)
    printed = ""
    with reader.own_server:
        for kind, title, text in blocks(page):
            if title:
                Path(title).write_text(text)
            elif kind in ("sh", "python"):
                printed = getattr(reader, kind)(text)
            elif kind == "text":
                assert set(text.splitlines()) <= set(printed.splitlines()), printed
            else:
                assert kind in ("json", "toml", "yaml"), f"Is a block of {kind!r} to be run?"


@pytest.mark.parametrize("start", EXEMPT)
def test_each_exemption_is_still_needed(start):
    scripts = [text for page in PAGES for kind, _, text in blocks(page) if kind == "sh"]
    assert any(re.match(start, command) for script in scripts for command in commands(script))
