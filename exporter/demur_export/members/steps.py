"""Adds steps to an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.engine.graphs import OUTPUT, rename


class Steps:
    """Each call returns the name of the value that it made, which starts with `prefix`."""

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self._graph, self._prefix = graph, prefix

    def then(self, operator: str, *sources: str, **attributes: Any) -> str:
        name = f"{self._prefix}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, sources, [name], **attributes))
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"{self._prefix}_constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def reopen(self) -> str:
        """For a bundle's member: its output until now, which `finish` replaces."""
        earlier = f"{self._prefix}_head"
        rename(self._graph, lambda name: earlier if name == OUTPUT else name)
        self._graph.output[0].name = OUTPUT
        return earlier

    def finish(self, value: str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [OUTPUT]))
