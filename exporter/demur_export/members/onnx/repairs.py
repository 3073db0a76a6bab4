"""Puts right what well-known converters are known to get wrong."""

import contextlib

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper

from demur.engine.graphs import opsets, walk
from demur_export.members.onnx.inside import settings_of

_OPSET = 13  # converters of trees declare much older ones
_CENTRED_RESIZING = 11  # the opset from which Resize takes the middle of a pixel by default


def in_newer_opset(given: onnx.ModelProto) -> onnx.ModelProto:
    """Or as it is, if it can't be converted. Then only the steps that it knows can be added."""
    opset = opsets(given).get("", _OPSET)
    if opset >= _OPSET:
        return given
    with contextlib.suppress(Exception):
        model = onnx.version_converter.convert_version(given, _OPSET)
        nodes = [node for graph in walk(model.graph) for node in graph.node]
        for node in nodes if opset < _CENTRED_RESIZING else ():
            if node.op_type == "Resize":
                _set(node, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        return model
    return given


def mend_two_class_softmax(model: onnx.ModelProto) -> None:
    """In place. skl2onnx gives a linear discriminant's score z as softmax(-z, z).

    That is sigmoid(2z), where the model itself gives sigmoid(z).
    """
    for node in model.graph.node if model.producer_name == "skl2onnx" else ():
        settings = settings_of(node) if node.op_type == "LinearClassifier" else {}
        if len(settings.get("intercepts", ())) != 2:
            continue
        mirrored = not np.reshape(settings["coefficients"], (2, -1)).sum(axis=0).any()
        if mirrored and settings["post_transform"] == b"SOFTMAX" and not settings["multi_class"]:
            _set(node, post_transform="LOGISTIC")


def _set(node: onnx.NodeProto, **settings: str) -> None:
    kept = [own for own in node.attribute if own.name not in settings]
    kept += [helper.make_attribute(name, value) for name, value in settings.items()]
    del node.attribute[:]
    node.attribute.extend(kept)
