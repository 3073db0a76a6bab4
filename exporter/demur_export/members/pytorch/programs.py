"""Makes a member of an ExportedProgram, whose mode and sizes were fixed when it was saved."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from demur.errors import ExportError, quoted
from demur_export.members.member import InputHint
from demur_export.members.pytorch.copies import private_copy
from demur_export.members.pytorch.torch_member import TorchMember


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
    if layer := next(_layers_in_training(program), None):
        raise ExportError(
            f"{label} was saved in train mode, with {layer} active. Call model.eval() before "
            "torch.export.export and save it again; give F.dropout `training=self.training`."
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
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            schema = getattr(node.target, "_schema", None)
            if schema is None:
                continue
            names = (argument.name for argument in schema.arguments)
            given = dict(zip(names, node.args, strict=False)) | node.kwargs
            dropping = given.get("p", given.get("dropout", 1)) != 0
            if (given.get("train") or given.get("training")) and dropping:
                yield schema.name.removeprefix("aten::")
