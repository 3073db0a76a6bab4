"""Finds the files that switch on a kind, such as a head, where they should ask it.

A Python file switches on a family of kinds if its syntax tree shows any of these:

- It uses the class of a kind, or imports from a kind's own module.
- It compares something with the name of a kind, in an expression or in a `case`.
- It has a dict of two or more entries whose keys are all names of kinds.
- One of its conditions reads a trait, as `x.trait`, `x["trait"]` or `x.get("trait")`. A trait is
  a setting, option or flag that only some kinds have. A condition is the test of an `if`, a
  `while`, a conditional expression or a comprehension, or else a comparison, or an operand of
  `not` or of `and`, or any but the last of `or`. A default, as in `x.trait or ()`, is none.

A template or a script switches if its text has a kind's name in quotes, or reads a trait at all.
"""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCES = ("service", "exporter")
_TEXTS = (".html", ".js")


@dataclass(frozen=True)
class Family:
    """The words by which code can tell the kinds of one family apart."""

    own_files: Collection[str]  # patterns of paths from the root, which may do as they like
    classes: Collection[str]
    modules: Collection[str]
    names: Collection[str]
    traits: Collection[str]
    strangers: Collection[str] = ()  # variables whose attribute of that name is something else


def switching_files(root: Path, family: Family) -> dict[str, list[str]]:
    """Gives each file's switches, by its path from the root."""
    switches = {}
    for path in sorted(path for source in SOURCES for path in (root / source).rglob("*")):
        name = path.relative_to(root)
        if any(name.match(pattern) for pattern in family.own_files):
            continue
        if path.suffix == ".py":
            switches[name.as_posix()] = switches_in_python(path.read_text("utf-8"), family)
        elif path.suffix in _TEXTS:
            switches[name.as_posix()] = switches_in_text(path.read_text("utf-8"), family)
    return {name: lines for name, lines in switches.items() if lines}


def switches_in_python(source: str, family: Family) -> list[str]:
    """Quotes each switch, with its line."""
    nodes = [switch for node in ast.walk(ast.parse(source)) for switch in _switches(node, family)]
    return sorted({f"{node.lineno}: {ast.unparse(node)[:80]}" for node in nodes})


def switches_in_text(source: str, family: Family) -> list[str]:
    """Quotes each line that has a switch."""
    names = "|".join(map(re.escape, family.names))
    traits = "|".join(map(re.escape, family.traits))
    quoted_name = rf"""["'](?:{names})["']"""
    attribute = rf"\w\??\.(?:{traits})\b"
    unpacked = rf"[({{,] *(?:{traits}) *(?:, [\w, :]*)?}} *[),=]"
    pattern = re.compile("|".join([quoted_name, attribute, unpacked]))
    lines = enumerate(source.splitlines(), 1)
    return [f"{number}: {line.strip()[:80]}" for number, line in lines if pattern.search(line)]


def _switches(node: ast.AST, family: Family) -> Iterator[ast.AST]:
    def is_name(part: ast.AST | None) -> bool:
        return isinstance(part, ast.Constant) and part.value in family.names

    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) if word in family.classes:
            yield node
        case ast.ImportFrom(module=module) if module in family.modules:
            yield node
        case ast.MatchValue(value=value) if is_name(value):
            yield node
        case ast.Compare(left=left, comparators=others):
            sides = [part for side in (left, *others) for part in getattr(side, "elts", [side])]
            if any(map(is_name, sides)):
                yield node
        case ast.Dict(keys=keys) if len(keys) > 1 and all(map(is_name, keys)):
            yield node
    for condition in _conditions(node):
        yield from (part for part in _tested(condition) if _reads_trait(part, family))


def _conditions(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test=test) | ast.While(test=test) | ast.IfExp(test=test):
            return [test]
        case ast.comprehension(ifs=tests) | ast.BoolOp(op=ast.And(), values=tests):
            return tests
        case ast.BoolOp(values=[*tests, last]):
            return [] if isinstance(last, ast.Tuple | ast.List) else tests
        case ast.UnaryOp(op=ast.Not(), operand=test):
            return [test]
        case ast.Compare(left=left, comparators=others):
            return [left, *others]
    return []


def _tested(condition: ast.expr) -> Iterator[ast.expr]:
    """Gives what a condition tests, looking through `or`, `:=`, tuples and `len` or `bool`."""
    yield condition
    match condition:
        case ast.BoolOp(values=parts) | ast.Tuple(elts=parts):
            pass
        case ast.Call(func=ast.Name(id="len" | "bool" | "any" | "all"), args=parts):
            pass
        case ast.NamedExpr(value=value):
            parts = [value]
        case _:
            parts = []
    for part in parts:
        yield from _tested(part)


def _reads_trait(node: ast.expr, family: Family) -> bool:
    match node:
        case (
            ast.Attribute(value=owner, attr=word)
            | ast.Subscript(value=owner, slice=ast.Constant(value=word))
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(word), *_])
        ):
            return word in family.traits and ast.unparse(owner) not in family.strangers
    return False
