"""Generates the manual's reference of commands and of the Python API from the code.

MkDocs calls `on_page_markdown`, so a built site is never out of date. `make reference` runs this
file, and stores the same pages for those who read the repository without building it.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec
import typer
import typer.core

import demur
import demur.export
from demur.cli.main import app

DOCS = Path(__file__).parents[1]
NOTICE = "<!-- Generated from the code by `make reference`. Don't edit it here. -->"
PLACEHOLDERS = {"int": "N", "float": "X", "path": "PATH"}

COMMANDS_INTRODUCTION = """\
This page has the same text as `demur COMMAND --help`. Where an option has a variable, you may set
that in the environment instead. `demur --version` prints the version."""

PYTHON_INTRODUCTION = """\
Only the names on this page are public. [The tutorial](../tutorial/own-networks.md) shows them at
work. The keywords of `calibrate`, `compress`, `evaluate`, `export` and `train` are the
options of [their commands](commands.md), with `_` in place of `-`.
[Decisions](../explanation/decisions.md) defines the fields of a prediction. One that doesn't apply
is `msgspec.UNSET`, which counts as false. `demur.__version__` is the package's version."""

# The public names, in the order of a model's life. Any that is missing here comes last.
PYTHON_ORDER = [
    *("train", "export", "compress", "calibrate", "evaluate", "load", "Model", "Client"),
    *("AsyncClient", "Reply", "Prediction", "Reason", "DemurError"),
]


def commands_page() -> str:
    """Returns the reference of commands, in Markdown."""
    commands = dict(_leaf_commands("demur", typer.main.get_command(app)))
    blocks = ["# Commands", NOTICE, COMMANDS_INTRODUCTION]
    blocks.append(" ·\n".join(f"[{name}](#{name.replace(' ', '-')})" for name in commands))
    for name, command in commands.items():
        blocks += [f"## {name}", _with_code_spans(inspect.cleandoc(command.help))]
        if name == "demur demo":
            blocks.append("It takes the options of [`demur serve`](#demur-serve).")
        else:
            blocks += [f"Usage: `{_usage(name, command)}`", _parameter_table(command)]
    return "\n\n".join(blocks) + "\n"


def _leaf_commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, subcommand in command.commands.items():
        yield from _leaf_commands(f"{name} {word}", subcommand)


def _usage(name: str, command: Any) -> str:
    words = [name]
    for parameter in command.params:
        if parameter.required:
            words.append(_spelling(parameter))
        elif parameter.param_type_name == "argument":
            words.append(f"[{_spelling(parameter)}]")
    return " ".join([*words, "[OPTIONS]"])


def _spelling(parameter: Any) -> str:
    """Returns an argument or an option as a user would type it, such as `--port N`."""
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
    flag = parameter.opts[0]
    if parameter.is_flag:
        return flag
    if _choices(parameter):
        return f"{flag} VALUE"
    kind = _placeholder(parameter).strip("<>").split()[0]
    return f"{flag} {parameter.metavar or PLACEHOLDERS.get(kind, 'TEXT')}"


def _placeholder(option: Any) -> str:
    """Returns what --help shows after an option's flag, such as `<int range>` or `<json|text>`."""
    spelling, _ = option.get_help_record(typer.Context(typer.core.TyperCommand("demur")))
    return spelling.partition(" ")[2]


def _choices(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument" or "|" not in _placeholder(parameter):
        return []
    return _placeholder(parameter).removeprefix("<list[").strip("<>]").split("|")


def _parameter_table(command: Any) -> str:
    lines = ["| Argument or option | Meaning |", "|---|---|"]
    for parameter in command.params:
        if not parameter.hidden:
            # A bar would end the cell.
            meaning = " ".join(_sentences(parameter)).replace(" | ", " / ")
            lines.append(f"| `{_spelling(parameter)}` | {meaning} |")
    return "\n".join(lines)


def _sentences(parameter: Any) -> Iterator[str]:
    """Yields a parameter's help, and then what its declaration says of it."""
    yield _with_code_spans(parameter.help).removesuffix(".") + "."
    choices = _choices(parameter)
    if choices:
        *others, last = (f"`{choice}`" for choice in choices)
        yield f"It takes {', '.join(others)} or {last}."
    default = parameter.default
    if isinstance(default, Enum):
        default = default.value
    if default is not None and default is not False and default != "":
        yield f"The default is `{default}`."
    if parameter.multiple and "epeat" not in parameter.help:
        yield "It may be repeated."
    if parameter.envvar:
        yield f"Its variable is `{parameter.envvar}`."


def _with_code_spans(text: str) -> str:
    """Sets flags in backticks, which a terminal's help goes without."""
    return re.sub(r"(`[^`]*`)|--[a-z][\w-]*", lambda match: match[1] or f"`{match[0]}`", text)


def python_page() -> str:
    """Returns the reference of the Python API, in Markdown."""
    public = [(module, name) for module in (demur, demur.export) for name in module.__all__]
    places = {name: place for place, name in enumerate(PYTHON_ORDER)}
    public.sort(key=lambda entry: places.get(entry[1], len(places)))
    blocks = ["# Python API", NOTICE, PYTHON_INTRODUCTION]
    for module, name in public:
        value = getattr(module, name)
        blocks.append(f"## {module.__name__}.{name}")
        if inspect.isclass(value):
            blocks += _class_blocks(value)
        else:
            blocks += [_signature_block(name, value), _description(value)]
    return "\n\n".join(blocks) + "\n"


def _class_blocks(public_class: type) -> Iterator[str]:
    name = public_class.__name__
    if issubclass(public_class, msgspec.Struct):
        yield _description(public_class)
        if "Attributes:" not in public_class.__doc__:
            fields = ", ".join(f"`{field}`" for field in public_class.__struct_fields__)
            yield textwrap.fill(f"Its fields are {fields}.", 100)
    elif public_class in (demur.Client, demur.AsyncClient):
        yield _signature_block(name, public_class)
        yield _description(public_class)
    else:  # Users are handed these, and don't construct them.
        yield _description(public_class)
    if public_class is demur.AsyncClient:  # Its methods are those of Client.
        return
    for method_name, method in vars(public_class).items():
        if inspect.isfunction(method) and method.__doc__ and not method_name.startswith("_"):
            yield f"### {name}.{method_name}"
            yield _signature_block(method_name, method)
            yield _description(method)


def _description(documented: Any) -> str:
    """Returns a docstring as Markdown, with each of its Google-style sections as a list."""
    section = r"(?m)^(Args|Attributes|Returns|Raises):\n((?: {4}.*\n?)+)"
    return re.sub(section, _section_as_markdown, inspect.getdoc(documented)).strip()


def _section_as_markdown(section: re.Match[str]) -> str:
    title, body = section[1], textwrap.dedent(section[2])
    if title == "Returns":
        return f"**Returns:** {body}"
    entries = re.sub(r"(?m)^(\w+):", r"- `\1`:", body).replace("\n    ", "\n  ")
    return f"**{title.replace('Args', 'Arguments')}:**\n\n{entries}"


def _signature_block(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        if parameter.name != "self":
            parameters.append(_without_modules(str(parameter)))
    result = ""
    if not inspect.isclass(function):
        result = f" -> {_result_type(signature.return_annotation)}"
    text = f"{name}({', '.join(parameters)}){result}"
    if len(text) > 88:
        text = "\n".join([f"{name}(", *(f"    {line}," for line in parameters), f"){result}"])
    return f"```python\n{text}\n```"


def _result_type(annotation: Any) -> str:
    """A client's method may be written as a generator, whose last value is its result."""
    text = _without_modules(inspect.formatannotation(annotation))
    return re.sub(r"^Generator\[Request, Response, (.*)\]$", r"\1", text)


def _without_modules(text: str) -> str:
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", text)


PAGES = {"reference/commands.md": commands_page, "reference/python.md": python_page}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Gives MkDocs a generated page's text as the code has it now."""
    generate = PAGES.get(page.file.src_uri)
    return generate() if generate else markdown


if __name__ == "__main__":
    for path, generate in PAGES.items():
        (DOCS / path).write_text(generate(), encoding="utf-8")
