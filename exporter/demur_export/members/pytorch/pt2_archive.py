"""Reads a .pt2 file without its pickles.

`torch.export.load` unpickles sample inputs and some weights, evaluates size expressions and
guards as Python, and loads compiled libraries. So it is handed a copy that has none of those.
"""

import ast
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from demur.errors import ExportError

_GRAPH = "models/model.json"
_SAMPLES = "data/sample_inputs/model.pt"
_CONFIGS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_PLAIN = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)


class _CodeError(Exception):
    """The archive can't be read without running something in it."""


def read(path: Path, allow_pickle: bool) -> ExportedProgram:
    try:
        return torch.export.load(_plain_copy(path))
    except _CodeError as error:
        if not allow_pickle:
            raise ExportError(
                f"{path.name} holds {error}, and loading it could run code. Export the model's "
                "state dict with --model instead, or pass --allow-pickle if you trust the file."
            ) from None
    with path.open("rb") as file:
        return torch.export.load(file)


def _plain_copy(path: Path) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        entries = {entry.split("/", 1)[-1]: entry for entry in source.namelist()}
        if not entries.keys() >= {_GRAPH, *_CONFIGS}:
            raise _CodeError("an older or a compiled format")
        for name in (_GRAPH, *_CONFIGS):
            content = json.loads(source.read(entries[name]), object_hook=_made_plain)
            target.writestr(f"archive/{name}", json.dumps(content))
        for name in filter(_PLAIN.fullmatch, entries):
            target.writestr(f"archive/{name}", source.read(entries[name]))
        target.writestr(f"archive/{_SAMPLES}", b"")
    copy.seek(0)
    return copy


def _made_plain(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("use_pickle"):
        raise _CodeError("pickled objects")
    if "expr_str" in record and not _is_arithmetic(ast.parse(record["expr_str"], mode="eval").body):
        raise _CodeError("a size that is not plain arithmetic")
    if "guards_code" in record:
        record["guards_code"] = []
    if record.keys() == {"type", "index"}:  # a device, which this machine may not have
        return {"type": "cpu", "index": None}
    return record


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether it is like Mul(Integer(2), Symbol('s0', integer=True)): sympy's capitalised names."""
    match node:
        case ast.Constant(value=int() | float()) | ast.Name(id="oo" | "int_oo" | "true" | "false"):
            return True
        case ast.UnaryOp(operand=operand):
            return _is_arithmetic(operand)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name[0].isupper():
            match name, args:
                case "Symbol" | "Float", [ast.Constant(value=str(text))]:
                    args = [] if re.fullmatch(r"[\w.+-]+", text) else args
            return all(map(_is_arithmetic, [*args, *(keyword.value for keyword in keywords)]))
    return False
