"""Adds steps to an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.engine.graphs import OUTPUT, rename


class GraphSteps:
    """Appends nodes to a graph.

    Each call returns the name of the value that it made, which starts with `prefix`.
    """

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph = graph
        self._prefix = prefix

    def then(self, operator: str, *sources: str, **attributes: Any) -> str:
        """Applies an ONNX operator to the values named in `sources`."""
        name = f"{self._prefix}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, sources, [name], **attributes))
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"{self._prefix}_constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def reopen(self) -> str:
        """Renames the output of a bundle's member, so that more steps can follow until `finish`."""
        earlier = f"{self._prefix}_head"
        rename(self._graph, lambda name: earlier if name == OUTPUT else name)
        self._graph.output[0].name = OUTPUT
        return earlier

    def finish(self, value: str) -> None:
        """Makes `value` the output of a bundle's member."""
        self._graph.node.append(helper.make_node("Identity", [value], [OUTPUT]))
