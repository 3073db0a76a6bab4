"""Reads the names that an ONNX classifier gives to its classes."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from demur.arrays import Array
from demur.engine.choices import Provider
from demur.engine.graphs import prune
from demur.engine.providers import open_session
from demur_export.members.member import ClassNames
from demur_export.members.onnx.inspection import KEEPS_COLUMNS, origins

_SURE = 9.0  # decides the class, whether it is read as a probability or as a logit


def class_names(model: onnx.ModelProto, output: str, values: int) -> ClassNames | None:
    """Finds the classes of the graph's `output`, which holds `values` scores for each row."""
    graph = model.graph
    count = max(values, 2)
    source = origins(graph, output, KEEPS_COLUMNS | {"ZipMap"})
    ((scores, maker),) = source.items()
    listing = [node for node in graph.node if len(_listed(node)) == count]
    maps = [
        _listed(node)
        for node in listing
        if node.op_type == "ZipMap"
        and origins(graph, node.input[0], KEEPS_COLUMNS).keys() == source.keys()
    ]
    of_maker = _listed(maker) if maker in listing and maker else []
    given = _labels_given(model, scores, maker, values) if maker else []
    # A map of positions may stand beside a label that has the real names.
    candidates = [
        names for names in (*maps, *given, of_maker) if len(set(names)) == len(names) == count
    ]
    if candidates:
        named = (names for names in candidates if names != list(range(count)))
        return ClassNames(tuple(map(str, next(named, candidates[0]))), in_order=True)
    if listing:
        return ClassNames(tuple(map(str, _listed(listing[-1]))), in_order=False)
    return None


def _listed(node: onnx.NodeProto) -> list[str | int]:
    """Returns the classes of a ZipMap, or of a tree, linear or support vector classifier."""
    names: list[str | int] = []
    for attribute in node.attribute:
        if attribute.name.startswith("classlabels_"):
            names += [text.decode(errors="replace") for text in attribute.strings] or attribute.ints
    return names


def _labels_given(
    model: onnx.ModelProto, scores: str, maker: onnx.NodeProto, values: int
) -> list[list[str | int]]:
    """Lets each class win in turn, and notes what each label output then says."""
    wins = _SURE * (np.eye(values) if values > 1 else np.array([[-1], [1]]))
    labels = []
    for output in model.graph.output:
        element = output.type.tensor_type.elem_type
        if not element or helper.tensor_dtype_to_np_dtype(element).kind not in "iuO":
            continue
        fixed = {scores: wins.astype(_type_of(model, scores))}
        if names := _listed(maker):
            fixed[maker.output[0]] = np.array(names, object if isinstance(names[0], str) else int)
        labels.append(_output_given(model, output, maker, fixed))
    return labels


def _type_of(model: onnx.ModelProto, name: str) -> np.dtype[np.generic]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {
        value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)
    }
    return helper.tensor_dtype_to_np_dtype(types.get(name) or onnx.TensorProto.FLOAT)


def _output_given(
    model: onnx.ModelProto,
    output: onnx.ValueInfoProto,
    maker: onnx.NodeProto,
    fixed: dict[str, Array],
) -> list[str | int]:
    """Runs the graph with `fixed` in the place of the maker's outputs."""
    rest = onnx.ModelProto()
    rest.CopyFrom(model)
    graph = rest.graph
    graph.node.remove(maker)
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.output.append(output)
    graph.initializer.extend(
        numpy_helper.from_array(values, name) for name, values in fixed.items()
    )
    prune(graph)
    try:
        (labels,) = open_session(rest.SerializeToString(), Provider.CPU).run(None, {})
    except Exception:  # it needs more than the scores, so it is no label of theirs
        return []
    names: list[str | int] = np.ravel(labels).tolist()
    return names
