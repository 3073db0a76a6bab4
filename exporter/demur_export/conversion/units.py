"""Steps after members that were trained on a scaled target, which restore its units."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from demur.arrays import Array, Floats
from demur.bundle.heads import Head
from demur_export.conversion.graphs import Conversion, Original
from demur_export.conversion.normalise import as_served
from demur_export.members.steps import Steps


def in_own_units(conversion: Conversion, head: Head, scaling: Floats) -> Conversion:
    """`scaling` is (2, targets): the means and the scales."""
    mean, scale = scaling
    zero, one, size = np.zeros_like(mean), np.ones_like(mean), abs(scale)
    by_part = {
        "mean": (scale, mean),
        "variance": (size**2, zero),
        "logvar": (one, 2 * np.log(size)),
        "std": (size, zero),
        "scale": (size, zero),
        "df": (one, zero),
    }
    gain, offset = np.concatenate([by_part[it] for it in head.parts], axis=1)

    def graph(member: bytes) -> bytes:
        model = onnx.load_from_string(member)
        steps = Steps(model.graph, "units")
        stretched = steps.then("Mul", steps.reopen(), steps.constant(gain, np.float32))
        steps.finish(steps.then("Add", stretched, steps.constant(offset, np.float32)))
        return bytes(model.SerializeToString())

    def answer(it: Original, rows: Mapping[str, Array]) -> list[Array]:
        return [as_served(it.reference(rows), it.order) * gain + offset]

    originals = [
        replace(it, reference=partial(answer, it), order=np.arange(len(gain)))
        for it in conversion.originals
    ]
    return replace(conversion, graphs=list(map(graph, conversion.graphs)), originals=originals)
