import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import demur
from demur.export import export
from export.reference import assert_moments, assert_refused, assert_serves, normal, seeded
from support.torch_members import Mlp

ROWS = normal(9, 4)
MEAN = {"head": "mean", "noise_variance": 1}


def weights(seed):
    return normal(4, 2, seed=seed)


def write(path, nodes, x, constants, opset=17, **saving):
    arrays = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    y = helper.make_tensor_value_info("y", arrays[0].data_type, None)
    graph = helper.make_graph(nodes, "member", [x], [y], arrays)
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, **saving)
    return path


def linear(folder, seed, dtype="float32", batch="n", then=(), **options):
    """x @ weights(seed), followed by the nodes `then`, which lead from `z` to `y`."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = helper.make_tensor_value_info("x", element, [batch, 4])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z" if then else "y"]), *then]
    return write(folder / f"m{seed}.onnx", nodes, x, {"w": weights(seed).astype(dtype)}, **options)


def assert_linear(out, **loading):
    means = np.array([ROWS @ weights(seed) for seed in (1, 2)])
    assert_moments(demur.load(out, **loading).predict(ROWS), means, np.ones_like(means))


@pytest.mark.parametrize("fanout", ["fused", "threads"])
@pytest.mark.parametrize("first", [{}, {"dtype": "float64"}, {"opset": 11}, {"batch": -1}], ids=str)
def test_members_may_differ_in_precision_and_opset(first, fanout, tmp_path, out):
    export([linear(tmp_path, 1, **first), linear(tmp_path, 2)], out, **MEAN)
    assert_linear(out, fanout=fanout)


def test_an_old_operator_keeps_its_old_meaning(tmp_path, out):
    # Until opset 13, Softmax ran over all axes from the second on.
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 2, 2])
    nodes = [helper.make_node("Mul", ["x", "w"], ["z"]), helper.make_node("Softmax", ["z"], ["y"])]
    w = {"w": np.ones(1, np.float32)}
    export(
        [write(tmp_path / f"{opset}.onnx", nodes, x, w, opset) for opset in (11, 17)], out, **MEAN
    )
    odds = np.exp(ROWS.reshape(-1, 2, 2))
    means = np.array([odds / odds.sum(axes, keepdims=True) for axes in ((1, 2), 2)])
    assert_moments(demur.load(out).predict(ROWS.reshape(-1, 2, 2)), means, np.ones_like(means))


def external(folder):
    saving = {"save_as_external_data": True, "size_threshold": 0}
    return [linear(folder, seed, location=f"m{seed}.data", **saving) for seed in (1, 2)]


def test_external_weights_come_inside_the_bundle(tmp_path, out):
    export(external(tmp_path), out, **MEAN)
    for seed in (1, 2):
        (tmp_path / f"m{seed}.data").unlink()
    assert_linear(out)


def test_missing_external_weights_are_named(tmp_path, out):
    paths = external(tmp_path)
    (tmp_path / "m2.data").unlink()
    assert_refused(r"m2.onnx can't be read.*\.data", paths, out, **MEAN)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("frozen at 1", {"batch": 1}),
        ("opset 20", {"opset": 99}),
        ("other rows", {"then": [helper.make_node("Softmax", ["z"], ["y"], axis=0)]}),
        ("chance", {"then": [helper.make_node("RandomNormalLike", ["z"], ["y"])]}),
        (
            "frozen",
            {
                "then": [
                    helper.make_node("Constant", [], ["shape"], value_ints=[3, -1]),
                    helper.make_node("Reshape", ["z", "shape"], ["y"]),
                ]
            },
        ),
    ],
)
def test_an_unfit_graph_is_refused_by_name_and_quietly(words, options, tmp_path, out, capfd):
    paths = [linear(tmp_path, 1), linear(tmp_path, 2, **options)]
    assert_refused(f"m2.onnx.*{words}", paths, out, **MEAN)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs"])
def test_a_file_that_is_no_graph_is_refused(content, tmp_path, out):
    (tmp_path / "m2.onnx").write_bytes(content)
    assert_refused("whole ONNX file", [linear(tmp_path, 1), tmp_path / "m2.onnx"], out, **MEAN)


@pytest.mark.parametrize("element", [TensorProto.INT32, TensorProto.INT64])
def test_id_minus_one_does_not_read_the_last_row(element, tmp_path, out):
    x = helper.make_tensor_value_info("ward", element, ["n"])
    nodes = [helper.make_node("Gather", ["w", "ward"], ["y"])]
    paths = [write(tmp_path / f"{s}.onnx", nodes, x, {"w": weights(s)}) for s in (1, 2)]
    export(paths, out, **MEAN)
    means = np.array([weights(1), weights(2)])
    model = demur.load(out)
    assert_moments(model.predict([[0], [1], [2], [3]]), means, np.ones_like(means))
    for wrong in (-1, 4, 2**32):
        with pytest.raises(demur.DemurError, match=r"Row 0: 'ward' .* from 0 to 3"):
            model.predict([[wrong]])


def test_onnx_and_pytorch_members_mix(tmp_path, out):
    members = seeded(Mlp, 3)
    first = export(members, tmp_path / "first", head="mean,variance", input_shape=4)
    export([members[0], first / "member_1.onnx", members[2]], out, head="mean,variance")
    assert_serves(out, members, ROWS)


def test_onnx_members_export_without_torch(tmp_path, out):
    script = (
        "import sys, demur.export\n"
        "demur.export.export(sys.argv[2:], sys.argv[1], head='mean', noise_variance=1)\n"
        "print('torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, out, linear(tmp_path, 1), linear(tmp_path, 2)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")
    assert_linear(out)
