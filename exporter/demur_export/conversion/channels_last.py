"""Gives a picture to a member that takes it as (height, width, channels), as those of Keras do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnx import helper

from demur.arrays import Array
from demur.bundle.heads import Head
from demur.engine.graphs import rename
from demur_export.members.member import Converted, InputHint, Member

_TO_LAST = (0, 2, 3, 1)


def with_channels_first(member: Member) -> Member:
    hints = member.inputs()
    return _ChannelsLast(member) if len(hints) == 1 and hints[0].channels_last else member


@dataclass(frozen=True)
class _ChannelsLast:
    member: Member

    @property
    def label(self) -> str:
        return self.member.label

    def inputs(self) -> list[InputHint]:
        (hint,) = self.member.inputs()
        shape = hint.shape and (hint.shape[2], *hint.shape[:2])
        return [replace(hint, shape=shape, channels_last=False)]

    def convert(
        self, example: Mapping[str, Array], head: Head, outputs: Sequence[str] | None
    ) -> Converted:
        (name,) = example

        def turned(rows: Mapping[str, Array]) -> dict[str, Array]:
            return {name: rows[name].transpose(_TO_LAST).copy()}

        converted = self.member.convert(turned(example), head, outputs)
        graph, inner = converted.graph.graph, f"{name}/channels_last"
        rename(graph, lambda own: inner if own == name else own)
        graph.node.insert(0, helper.make_node("Transpose", [name], [inner], perm=_TO_LAST))
        graph.input[0].name = name
        return converted.fed_by(turned)
