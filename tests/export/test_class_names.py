"""ONNX classifiers in the forms that converters write. Each gives x = 1 to its last output."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import demur
from demur.export import export
from export.reference import assert_refused
from support import onnx_members

ML = {"domain": "ai.onnx.ml"}
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


def classifier(form, names, slope):
    words = isinstance(names[0], str)
    element = TensorProto.STRING if words else TensorProto.INT64
    slopes = slope * np.linspace(-1, 1, len(names), dtype=np.float32)
    node = helper.make_node
    label = helper.make_tensor_value_info("label", element, None)
    nodes = [node("MatMul", ["x", "w"], ["z"]), node("Softmax", ["z"], ["p"])]
    outputs = [helper.make_value_info("probabilities", FLOATS), label]
    last = node("Identity", ["p"], ["probabilities"])
    if form == "map":
        listed = {"classlabels_strings" if words else "classlabels_int64s": names}
        last = node("ZipMap", ["p"], ["probabilities"], **ML, **listed)
        maps = helper.make_sequence_type_proto(helper.make_map_type_proto(element, FLOATS))
        outputs = [helper.make_value_info("probabilities", maps)]
    elif form == "lookup":
        nodes.append(node("ArgMax", ["p"], ["best"], axis=1))
        nodes.append(node("ArrayFeatureExtractor", ["names", "best"], ["label"], **ML))
    elif form == "nameless":
        del outputs[1]
    else:
        fields = {"classlabels_strings" if words else "classlabels_ints": names}
        fields |= {"coefficients": slopes.tolist(), "intercepts": [0.0] * len(names)}
        fields["post_transform"] = "SOFTMAX"
        nodes = [node("LinearClassifier", ["x"], ["label", "p"], **ML, **fields)]
        if form == "mixed up":
            last = node("MatMul", ["p", "reversal"], ["probabilities"])
    constants = {
        "w": slopes[None],
        "names": np.array(names, object if words else np.int64),
        "reversal": np.eye(len(names), dtype=np.float32)[::-1],
    }
    graph = helper.make_graph(
        [*nodes, last],
        "member",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 1])],
        outputs,
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def answer(members, out, **options):
    onnx_members.bundle(members, out, "probabilities", **options)
    return demur.load(out).predict([[1.0]]).predictions[0]


@pytest.mark.parametrize("form", ["map", "lookup", "linear"])
@pytest.mark.parametrize("names", [["buy", "hold", "sell"], [1, 2], [1, 0]], ids=str)
def test_the_members_own_names_are_served(form, names, out):
    served = answer([classifier(form, names, slope) for slope in (3, 4)], out)
    assert (served.label, list(served.mean)) == (str(names[-1]), list(map(str, names)))


@pytest.mark.parametrize("classes", [None, "c,a,b", "B,C,A"])
def test_each_class_keeps_its_probability_in_any_order(classes, out):
    members = [classifier("map", ["a", "b", "c"], 1), classifier("linear", ["b", "c", "a"], 1)]
    low, middle, high = np.exp([-1, 0, 1]) / np.exp([-1, 0, 1]).sum()
    served = {name.lower(): p for name, p in answer(members, out, classes=classes).mean.items()}
    expected = {"a": (low + high) / 2, "b": (middle + low) / 2, "c": (high + middle) / 2}
    assert served == pytest.approx(expected)


@pytest.mark.parametrize(
    ("names", "classes"), [([0, 1], "no,yes"), ([0, 1], "1,2"), ([-1, 1], "no,yes")]
)
def test_numbered_classes_may_be_given_names(names, classes, out):
    members = [classifier("map", names, slope) for slope in (3, 4)]
    assert answer(members, out, classes=classes).label == classes.split(",")[1]


@pytest.mark.parametrize(
    ("words", "first", "second", "classes"),
    [
        ("same classes", ["buy", "sell"], ["buy", "hold"], None),
        ("members' own names", ["buy", "sell"], ["buy", "sell"], "short,long"),
        ("members' own names", ["buy", "sell"], ["buy", "sell"], "sell,hold"),
        ("members' own names", [1, 2], [1, 2], "0,1"),
        ("members' own names", [0, 1], [1, 0], "no,yes"),
    ],
)
def test_names_that_clash_are_refused(words, first, second, classes, tmp_path, out):
    paths = onnx_members.save([classifier("map", first, 3), classifier("map", second, 4)], tmp_path)
    assert_refused(words, paths, out, head="probabilities", classes=classes)


@pytest.mark.parametrize(("form", "order"), [("nameless", "sell,buy"), ("mixed up", "buy,sell")])
def test_a_member_that_shows_no_order_needs_classes(form, order, tmp_path, out):
    members = [classifier("map", ["buy", "sell"], -3), classifier(form, ["sell", "buy"], 4)]
    paths = onnx_members.save(members, tmp_path)
    assert_refused("member1.onnx doesn't show.*`classes=`", paths, out, head="probabilities")
    export(paths, out, head="probabilities", classes=order)
    assert demur.load(out).predict([[-1.0]]).predictions[0].mean["sell"] > 0.99
