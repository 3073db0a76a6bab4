"""The methods that make many members from one network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.errors import ExportError, quoted
from demur.files.options import names
from demur_export.members.axis import Axis
from demur_export.members.member import Member
from demur_export.members.onnx.onnx_member import OnnxMember
from demur_export.options import member_count
from demur_export.schema.channels import channels

_METHODS = ("ensemble", "mc-dropout", "tta")
_CODES = 50  # a named column with no more whole values than this may hold flags or ids


@dataclass(frozen=True)
class Method:
    name: str
    count: int | None
    augment: Sequence[object]
    seed: int
    axis: Axis | None

    @classmethod
    def checked(
        cls, name: str, count: int | None, augment: object, seed: int, axis: object
    ) -> "Method":
        if name not in _METHODS:
            raise ExportError(f"--method is {quoted(name)}. Give one of: {', '.join(_METHODS)}.")
        if augment and name != "tta":
            raise ExportError("--augment needs --method tta.")
        if count is not None and name == "ensemble" and axis is None:
            raise ExportError("--members needs --method mc-dropout or tta, or --members-axis.")
        if axis is not None and name != "ensemble":
            raise ExportError(f"--method {name} takes one network, and no --members-axis.")
        member_count(count, 2, seed)
        given = augment if isinstance(augment, list | tuple) else [augment] if augment else []
        parts = [part for it in given for part in (names(it) if isinstance(it, str) else [it])]
        return cls(name, count, parts, seed, Axis.checked(axis, count))

    def require(self, networks: int) -> None:
        if self.name == "ensemble" and networks < (1 if self.axis else 2):
            raise ExportError(
                f"An ensemble needs at least two members, and {networks} came. "
                "For one network, pass --method mc-dropout or tta. If it holds all the members, "
                "give their axis in its output as --members-axis."
            )
        if self.name != "ensemble" and networks != 1:
            raise ExportError(f"--method {self.name} takes one network, and {networks} came.")

    def members(self, given: list[Member], schema: Schema, rows: Floats | None) -> Sequence[Member]:
        if self.name == "ensemble":
            return given
        if isinstance(given[0], OnnxMember):
            raise ExportError(f"--method {self.name} needs the network in PyTorch, not as ONNX.")
        from demur_export.members.pytorch import augment, dropout, torch_member

        (network,) = given
        assert isinstance(network, torch_member.TorchMember)
        if self.name == "mc-dropout":
            return dropout.dropout_members(network, self.count or 20, self.seed)
        asked = augment.parse(self.augment)
        spreads = None if rows is None else _spreads(schema, rows)
        count = self.count or asked.usual_members
        return augment.augmented_members(network, asked, count, self.seed, spreads)


def _spreads(schema: Schema, rows: Floats) -> Floats:
    groups = channels(schema)
    spreads: Floats = np.sqrt(np.bincount(groups, rows.var(axis=0)) / np.bincount(groups))[groups]
    if schema.features:
        for at, values in enumerate(map(np.unique, rows.T)):
            spreads[at] *= len(values) > _CODES or (values != np.rint(values)).any()
    return spreads
