"""Patients with a picture or a stay beside their values, and hand-made members that read both."""

import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

from demur.export import export
from support import pictures

SIZE = 12
WARDS = {"east": -1.0, "west": 1.0}
SCALER = {"mean": {"age": 60.0, "crp": 10.0}, "scale": {"age": 15.0, "crp": 4.0}}
WEIGHTS = np.array([2.0, -1.0])  # of the scaled age and crp
GATE = {"novelty": {"human-review": 1.5}}
CHANNELS = ["pulse", "temp"]
_OF_COLOURS = np.array([20.0, 0.0, -20.0])
_OF_CHANNELS = np.array([0.2, 1.0])


def patients(count, seed):
    """One in ten lacks crp."""
    random = np.random.default_rng(seed)
    crp = random.normal(10, 4, count).round(1)
    crp[::10] = np.nan
    return pd.DataFrame({"age": random.normal(60, 15, count).round(), "crp": crp})


def of_values(frame):
    """What age and crp add to the answer."""
    return np.nan_to_num((frame[["age", "crp"]].to_numpy(float) - [60, 10]) / [15, 4]) @ WEIGHTS


def visits(folder, count, seed):
    """Writes pictures, and returns a table of their paths, with values and a target."""
    folder.mkdir(parents=True, exist_ok=True)
    frame = patients(count, seed)
    random = np.random.default_rng(seed + 1)
    frame["ward"] = random.choice(list(WARDS), count)
    paths, colours = [], []
    for number, (_, image) in enumerate(pictures.cells(count, seed)):
        small = image.resize((SIZE, SIZE))
        paths.append(folder / f"{seed}-{number}.png")
        small.save(paths[-1])
        colours.append(np.asarray(small).mean(axis=(0, 1)) / 255 @ _OF_COLOURS)
    frame.insert(1, "scan", list(map(str, paths)))
    frame["exact"] = of_values(frame) + frame["ward"].map(WARDS) + colours
    frame["y"] = frame["exact"] + random.normal(0, 0.3, count)
    return frame


def stays(count, seed):
    """Returns a list of arrays of (steps, channels), and a table of values and a target."""
    random = np.random.default_rng(seed + 1)
    steps = [random.normal([80, 37], [10, 0.5], (random.integers(2, 12), 2)) for _ in range(count)]
    steps = [values.round(1) for values in steps]
    frame = patients(count, seed)
    frame["exact"] = of_values(frame) + [values.mean(axis=0) @ _OF_CHANNELS for values in steps]
    frame["y"] = frame["exact"] + random.normal(0, 0.3, count)
    return steps, frame


def long_table(steps, frame):
    lines = [
        {"stay": stay, "hour": hour, **dict(zip(CHANNELS, step, strict=True)), **row}
        for stay, (values, row) in enumerate(zip(steps, frame.to_dict("records"), strict=True))
        for hour, step in enumerate(values)
    ]
    return pd.DataFrame(lines).drop(columns="exact")


def _member(path, inputs, nodes, weights):
    graph = helper.make_graph(
        [helper.make_node(op, ins, [out], **dict(*more)) for op, ins, out, *more in nodes],
        "member",
        [helper.make_tensor_value_info(name, *form) for name, form in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(np.array(value, np.float32), name)
            for name, value in weights.items()
        ],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    path.write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
    )
    return path


def _from_labs(name, fills_gaps):
    filling = [("IsNaN", [name], "gaps"), ("Where", ["gaps", "zero", name], "filled")]
    return [
        *(filling if fills_gaps else [("Relu", [name], "filled")]),
        ("MatMul", ["filled", "of_labs"], "a"),
    ]


def picture_members(folder, channels_last=False, fills_gaps=True):
    """Each takes scaled `labs`, then the `ward` as text, then the picture as `x`."""
    shape, axes = ([SIZE, SIZE, 3], [1, 2]) if channels_last else ([3, SIZE, SIZE], [2, 3])
    inputs = {
        "labs": (TensorProto.FLOAT, ["rows", 2]),
        "ward": (TensorProto.STRING, ["rows", 1]),
        "x": (TensorProto.FLOAT, ["rows", *shape]),
    }
    wards = {"keys_strings": list(WARDS), "values_floats": list(WARDS.values())}
    nodes = [
        *_from_labs("labs", fills_gaps),
        ("LabelEncoder", ["ward"], "b", wards | {"domain": "ai.onnx.ml"}),
        ("ReduceMean", ["x"], "colours", {"axes": axes, "keepdims": 0}),
        ("MatMul", ["colours", "of_colours"], "c"),
        ("Sum", ["a", "b", "c"], "sum"),
        ("Mul", ["sum", "gain"], "y"),
    ]
    weights = {"zero": 0, "of_labs": WEIGHTS[:, None], "of_colours": _OF_COLOURS[:, None]}
    return [
        _member(folder / f"picture{gain}.onnx", inputs, nodes, weights | {"gain": gain})
        for gain in (0.99, 1.01)
    ]


def stay_members(folder, fills_gaps=True):
    """Each takes scaled `statics`, and then raw steps as `x`."""
    inputs = {
        "statics": (TensorProto.FLOAT, ["rows", 2]),
        "x": (TensorProto.FLOAT, ["rows", "steps", 2]),
    }
    nodes = [
        *_from_labs("statics", fills_gaps),
        ("IsNaN", ["x"], "unmeasured"),
        ("Where", ["unmeasured", "zero", "x"], "measured"),
        ("ReduceMean", ["measured"], "means", {"axes": [1], "keepdims": 0}),
        ("MatMul", ["means", "of_channels"], "b"),
        ("Add", ["a", "b"], "sum"),
        ("Mul", ["sum", "gain"], "y"),
    ]
    weights = {"zero": 0, "of_labs": WEIGHTS[:, None], "of_channels": _OF_CHANNELS[:, None]}
    return [
        _member(folder / f"stay{gain}.onnx", inputs, nodes, weights | {"gain": gain})
        for gain in (0.99, 1.01)
    ]


def picture_bundle(root, data, members=None, **options):
    options = {"image": SIZE, "target": "y", "feature_scaler": SCALER} | options
    members = members or picture_members(root)
    return export(members, root / "models/scans", head="mean", data=data, **options)


def stay_bundle(root, data, members=None, **options):
    options = {"target": "y", "feature_scaler": SCALER} | options
    if isinstance(data, pd.DataFrame):
        options |= {"sequence_column": "stay", "step_column": "hour"}
    members = members or stay_members(root)
    return export(members, root / "models/stays", head="mean", data=data, **options)
