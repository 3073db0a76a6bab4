"""Looks at the values inside an ONNX graph as it runs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import helper

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.graphs import input_name
from demur.engine.providers import open_session
from demur.engine.session import failure


def values_inside(
    model: onnx.ModelProto, names: Sequence[str], batches: Iterable[Sequence[Array]]
) -> Iterator[list[Array]]:
    """For each batch of a bundle's tensors. It adds the `names` to the model's outputs."""
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = open_session(model.SerializeToString(), Provider.CPU)
    for tensors in batches:
        try:
            yield session.run(list(names), {input_name(at): own for at, own in enumerate(tensors)})
        except Exception as error:
            raise failure(Provider.CPU, error) from error


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {own.name: helper.get_attribute_value(own) for own in node.attribute}
