"""Finds the values of a column that the members' own encoders know.

An encoder turns any other value into zeros, and the member then answers as if nothing were wrong.
"""

import numpy as np
import onnx

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.inputs import input_of
from demur.inputs.categories import category_key
from demur_export.members.onnx.encoders import learnt_keys
from demur_export.members.onnx.inside import values_inside
from demur_export.schema import samples


def learnt_values(graphs: list[bytes], schema: Schema, data: Floats) -> dict[int, Floats]:
    """By column, the values that every member knows. A column that none looks up isn't there."""
    found: dict[int, Floats] = {}
    rows = _with_every_category(schema, data)
    for graph in graphs:
        model = onnx.load_from_string(graph)
        encoders = [(node, keys) for node in model.graph.node if (keys := learnt_keys(node))]
        if not encoders:
            continue
        names = [node.input[0] for node, _ in encoders]
        (arriving,) = values_inside(model, names, [input_of(schema).tensors(rows)])
        for (_, keys), values in zip(encoders, arriving, strict=True):
            for column in range(schema.width) if values.size == len(rows) else ():
                known = _known_in(schema, column, rows[:, column], values.ravel(), keys)
                if known is not None:
                    found[column] = np.intersect1d(found.get(column, known), known)
    return found


def _with_every_category(schema: Schema, data: Floats) -> Floats:
    columns = input_of(schema).categories
    firsts = [np.unique(data[:, column], return_index=True)[1] for column in columns]
    return np.vstack([samples.trial(schema, data), *(data[places] for places in firsts)])


def _known_in(
    schema: Schema, column: int, values: Floats, arriving: Array, keys: list[object]
) -> Floats | None:
    """None unless what is `arriving` at the encoder is this column."""
    names = schema.categories.get(schema.column_name(column))
    if (names is None) == (arriving.dtype == object):
        return None
    if names is None:
        given = ~np.isnan(values)
        same = given.any() and np.allclose(values[given], arriving[given])
        return np.array(keys, float) if same else None
    given = values < len(names)
    texts = dict(zip(values[given].astype(int).tolist(), arriving[given].tolist(), strict=True))
    if any(category_key(names[code]) != category_key(text) for code, text in texts.items()):
        return None
    return np.array([code for code, text in texts.items() if text in keys], float)
