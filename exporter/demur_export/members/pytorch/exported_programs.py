"""Makes a member of an ExportedProgram or a .pt2 file, whose mode and sizes are fixed."""

import ast
import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from demur.errors import ExportError, quoted
from demur_export.members.member import InputHint
from demur_export.members.pytorch.copies import private_copy
from demur_export.members.pytorch.torch_member import TorchMember

_GRAPH = "models/model.json"
_SAMPLES = "data/sample_inputs/model.pt"
_CONFIGS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_PLAIN = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)


class Program(nn.Module):
    """Calls a program with its tensors alone, whatever nesting and constants it was saved with."""

    def __init__(self, program: ExportedProgram, inputs: list[Any]) -> None:
        super().__init__()
        self.graph = program.module(check_guards=False)
        # The batch's declared range needn't include the sizes that we try.
        self.graph.validate_inputs = False  # type: ignore[assignment]
        self.nesting = program.call_spec.in_spec
        self.slots = [item.dtype if isinstance(item, torch.Tensor) else item for item in inputs]

    def forward(self, *tensors: torch.Tensor) -> object:
        given = iter(tensors)
        leaves = [
            self._cast(next(given), slot) if isinstance(slot, torch.dtype) else slot
            for slot in self.slots
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self.nesting)
        return self.graph(*args, **kwargs)

    @staticmethod
    def _cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Masks and narrow integers arrive as int64. Floats follow the weights."""
        return tensor if dtype.is_floating_point or dtype == tensor.dtype else tensor.to(dtype)


def as_member(label: str, program: ExportedProgram) -> TorchMember:
    """Makes a member of a program, unless it was saved in train mode or for one batch size."""
    if layer := next(_layers_in_training(program), None):
        raise ExportError(
            f"{label} was saved in train mode, with {layer} active. Call model.eval() before "
            "torch.export.export and save it again; give F.dropout training=self.training."
        )
    placeholders = program.graph.find_nodes(op="placeholder")
    inputs = {
        node.name: getattr(spec.arg, "value", node.meta.get("val"))
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    }
    hints = [
        _hint(label, name, value)
        for name, value in inputs.items()
        if isinstance(value, torch.Tensor)
    ]
    return TorchMember(label, private_copy(label, Program(program, list(inputs.values()))), hints)


def _hint(label: str, name: str, value: torch.Tensor) -> InputHint:
    sizes = [_fixed(size) for size in value.shape]
    if not sizes or sizes[0] is not None:
        raise ExportError(
            f"{label} was saved with a fixed batch size for {quoted(name)}. Save it again from "
            f"torch.export.export(model, example, dynamic_shapes={{{name!r}: "
            "{0: torch.export.Dim('batch')}}), with two or more rows in the example."
        )
    row = tuple(size for size in sizes[1:] if size is not None)
    return InputHint(
        name,
        shape=row if len(row) == len(sizes) - 1 else None,
        dtype="float32" if value.is_floating_point() else "int64",
    )


def _fixed(size: int | torch.SymInt) -> int | None:
    return int(size) if isinstance(size, int) or size.node.expr.is_number else None


def _layers_in_training(program: ExportedProgram) -> Iterator[str]:
    for module in program.graph_module.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        for node in module.graph.nodes:
            schema = getattr(node.target, "_schema", None)
            if schema is None:
                continue
            names = (argument.name for argument in schema.arguments)
            given = dict(zip(names, node.args, strict=False)) | node.kwargs
            dropping = given.get("p", given.get("dropout", 1)) != 0
            if (given.get("train") or given.get("training")) and dropping:
                yield schema.name.removeprefix("aten::")


class _CodeError(Exception):
    """The archive can't be read without running something in it."""


def read_archive(path: Path, allow_pickle: bool) -> ExportedProgram:
    """Reads a .pt2 file without its pickles.

    `torch.export.load` unpickles sample inputs and some weights, evaluates size expressions and
    guards as Python, and loads compiled libraries. So it is handed a copy that has none of those.
    """
    try:
        return torch.export.load(_plain_copy(path))
    except _CodeError as error:
        if not allow_pickle:
            raise ExportError(
                f"{path.name} holds {error}, and loading it could run code. Export the model's "
                "state dict with `model=` instead, or pass `allow_pickle=True` if you trust the "
                "file."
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
    """Tells whether a size is only sympy's arithmetic, as in Mul(Integer(2), Symbol('s0'))."""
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
