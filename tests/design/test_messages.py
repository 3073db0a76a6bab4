"""The library's messages name Python keywords, which the commands turn into their real flags."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from demur.cli.main import app
from demur.flags import with_flags

ROOT = Path(__file__).parents[2]

LIBRARY = ["exporter/demur_export", "service/demur"]
# These are only ever reached through a command, or spell the flags, and so may name them.
MAY_NAME_FLAGS = [
    "service/demur/cli",
    "service/demur/cluster.py",
    "service/demur/flags.py",
    "service/demur/server",
    "service/demur/transports/grpc",
    "service/demur/transports/http",
    "service/demur/transports/inference_protocol",
    "service/demur/transports/processes",
    "service/demur/transports/ray",
]

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
KEYWORD = re.compile(r"`[a-z][a-z0-9_]*=[^`]*`")
WHOLE_COMMAND = re.compile(r"`demur [^`]*`")


@dataclass(frozen=True)
class Text:
    """One string in the source."""

    line: int
    content: str
    is_docstring: bool


def texts_in(source: str) -> Iterator[Text]:
    """Yields each string of a module. An f-string comes whole, with X for each of its values."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    pieces = {piece for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            parts = [part.value if isinstance(part, ast.Constant) else "X" for part in node.values]
            yield Text(line=node.lineno, content="".join(parts), is_docstring=False)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in pieces:
            yield Text(line=node.lineno, content=node.value, is_docstring=node in docstrings)


def flags_named(text: Text) -> list[str]:
    """Returns the flags that a string names outside a whole command in backticks."""
    return FLAG.findall(WHOLE_COMMAND.sub("", text.content))


def flags_of(command) -> set[str]:
    """Returns the flags of a command and of all its subcommands."""
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    for subcommand in getattr(command, "commands", {}).values():
        flags |= flags_of(subcommand)
    return flags


REAL_FLAGS = flags_of(typer.main.get_command(app))


def keywords_without_a_flag(text: Text) -> list[str]:
    """Returns the keywords that a command would print as a flag which no command has."""
    if text.is_docstring:  # which no command prints, so it may name keywords of Python alone
        return []
    keywords = KEYWORD.findall(text.content)
    return [keyword for keyword in keywords if with_flags(keyword).split()[0] not in REAL_FLAGS]


def faults_in(part: str, find_faults) -> list[str]:
    """Applies a check to every string in a folder or file, and says where each fault stands."""
    path = ROOT / part
    files = [path] if path.is_file() else sorted(path.rglob("*.py"))
    assert files, f"{part} holds no Python files."
    return [
        f"{file.relative_to(ROOT)}:{text.line}: {fault}"
        for file in files
        if not any(file.is_relative_to(ROOT / exempt) for exempt in MAY_NAME_FLAGS)
        for text in texts_in(file.read_text(encoding="utf-8"))
        for fault in find_faults(text)
    ]


@pytest.mark.parametrize("part", LIBRARY)
def test_the_library_names_no_flags(part):
    assert faults_in(part, flags_named) == []


@pytest.mark.parametrize("part", LIBRARY)
def test_every_keyword_becomes_a_real_flag(part):
    assert faults_in(part, keywords_without_a_flag) == []


@pytest.mark.parametrize(
    ("source", "flags", "keywords"),
    [
        ('error = "Give --head."', ["--head"], []),
        ('"""A docstring with --head."""', ["--head"], []),
        ('error = f"Run `demur promote {path} --why TEXT`, not --silent."', ["--silent"], []),
        ("error = f'Give `head=\"{head}\"` or `count=`.'", [], []),
        ('error = "Give `no_such_option=`."', [], ["`no_such_option=`"]),
        ('error = "Give `grey=False`."', [], ["`grey=False`"]),
    ],
)
def test_the_checks_find_what_they_look_for(source, flags, keywords):
    (text,) = texts_in(source)
    assert flags_named(text) == flags
    assert keywords_without_a_flag(text) == keywords
