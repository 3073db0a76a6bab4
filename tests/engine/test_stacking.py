"""A stacked graph must give exactly what its members give side by side."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import demur
from demur.bundle import store
from demur.engine.choices import ON_CPU
from demur.engine.fusion import fuse
from demur.engine.graphs import output_of
from demur.engine.session import Session
from demur.engine.stacking import stack
from demur.engine.stacking.builder import StackBuilder
from demur.export import export, train
from support import labelled
from support import torch_members as nets
from support.server import Server
from support.training import briefly
from support.webgpu import SOFTWARE, software


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.arange(4.0))
        self.gain = nn.Parameter(torch.rand(4))
        self.floor = nn.Parameter(torch.rand(()))
        self.norm = nn.LayerNorm(3)
        self.layers = nn.Sequential(
            nn.Linear(4, 3, bias=False), self.norm, nn.SiLU(), nn.Linear(3, 2)
        )
        nn.init.normal_(self.norm.weight)
        nn.init.normal_(self.norm.bias)

    def forward(self, x):
        out = self.layers((x - self.centre) * self.gain)
        return out[:, 0], out[:, 1].exp().clamp(max=9) + self.floor


class Sliced(Scaled):
    def forward(self, x):
        out = self.layers(x)
        return out[:, :1].squeeze(1), out.softmax(dim=1)[:, 1:]


class Residual(nets.Mlp):
    """As in a ResNet, with groups of channels and a gate on them."""

    def __init__(self):
        super().__init__(hidden=4)
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1, groups=2))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.Sigmoid())
        self.block[0].running_mean.normal_()

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.block(x) * self.gate(x)).mean((2, 3)))


class Causal(nets.Mlp):
    def __init__(self):
        super().__init__(hidden=3)
        self.first = nn.Conv1d(5, 3, 2)
        self.second = nn.Conv1d(3, 3, 2, dilation=2)

    def forward(self, x):
        return self.head(self.second(nn.functional.pad(self.first(x).tanh(), (2, 0)))[..., -1])


class Summarised(nets.Transformer):
    """With learned positions, and a token of its own that sums the others up."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        self.places = nn.Parameter(torch.randn(1, 6, 4))

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        return self.head(self.encoder(x)[:, 0])


class Primed(nets.Lstm):
    """It learns its first state, and answers from its last."""

    def __init__(self):
        super().__init__()
        self.start = nn.Parameter(torch.randn(2, 1, 8))

    def forward(self, x):
        start = self.start.repeat(1, x.shape[0], 1)
        return self.head(self.recurrent(x, (start, start.cos()))[1][0][-1])


ARCHITECTURES = {
    "dense": (nets.BatchNormMlp, (4,)),
    "lstm": (nets.Lstm, (5, 4)),
    "gru": (nets.Gru, (5, 4)),
    "transformer": (nets.Transformer, (5, 4)),
    "resnet": (Residual, (2, 6, 6)),
}
VARIANTS = [(make, (4,)) for make in (nets.Mlp, Scaled, Sliced)]
VARIANTS += [(make, (5, 4)) for make in (nets.Conv1d, Causal, Summarised, Primed)]
VARIANTS += [(nets.Conv2d, (1, 6, 6))]


def draw(count, shape):
    return np.random.default_rng(count).normal(size=(count, *shape)).astype(np.float32)


def exported(classes, shape, out, **options):
    torch.manual_seed(0)
    options = options or {"input_shape": shape}
    return export([make() for make in classes], out, head="mean,variance", **options)


def assert_stacks(version, rows_of):
    graphs = store.read(version).graphs
    stacked = Session(stack(graphs, rows_of(2)), len(graphs), ON_CPU)
    side_by_side = Session(fuse(graphs), len(graphs), ON_CPU)
    # As many rows as members, or as features, would hide a broadcast along the wrong axis.
    for rows in map(rows_of, (1, 3, 4, 5, 17)):
        np.testing.assert_allclose(stacked.run(rows), side_by_side.run(rows), 1e-4, 1e-5)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """With training rows, so that deep members also measure novelty."""
    root = tmp_path_factory.mktemp("models")
    for name, (make, shape) in ARCHITECTURES.items():
        exported([make] * 3, shape, root / name, data=draw(60, shape))
    rows = labelled.number_rows(120)
    with briefly():
        train(rows, root / "trained", target="y", members=3)
    return root


SHAPES = {name: shape for name, (_, shape) in ARCHITECTURES.items()} | {"trained": (3,)}


@pytest.mark.parametrize("name", SHAPES)
def test_each_architecture_stacks(models, name):
    assert_stacks(models / name / "1", lambda count: [draw(count, SHAPES[name])])


@pytest.mark.parametrize(("make", "shape"), VARIANTS)
def test_their_variants_stack(tmp_path, make, shape):
    assert_stacks(exported([make] * 3, shape, tmp_path / "m"), lambda count: [draw(count, shape)])


def test_members_that_look_ids_up_stack(tmp_path):
    def rows_of(count):
        return [draw(count, (4,)), np.arange(count) % 10]

    data = dict(zip(("x", "sector"), rows_of(20), strict=True))
    assert_stacks(exported([nets.Embedded] * 3, None, tmp_path / "m", data=data), rows_of)


@pytest.mark.parametrize("other", [lambda: nets.Mlp(hidden=5), nets.BatchNormMlp])
def test_members_that_differ_are_not_stacked(tmp_path, other):
    graphs = store.read(exported([nets.Mlp, other], (4,), tmp_path / "m")).graphs
    assert stack(graphs, [draw(2, (4,))]) is None


def test_a_shape_that_the_rows_set_is_never_taken_from_the_sample():
    def member(gain):
        """The mean of the first value, or of the first two once any value is 100 or more."""
        steps = [
            helper.make_node("ReduceMax", ["input_0"], ["top"], keepdims=0),
            helper.make_node("Div", ["top", "hundred"], ["scaled"]),
            helper.make_node("Cast", ["scaled"], ["whole"], to=TensorProto.INT64),
            helper.make_node("Add", ["whole", "one"], ["end"]),
            helper.make_node("Slice", ["input_0", "zero", "end", "one"], ["kept"]),
            helper.make_node("Shape", ["kept"], ["count"], start=1),
            helper.make_node("Cast", ["count"], ["divisor"], to=TensorProto.FLOAT),
            helper.make_node("ReduceSum", ["kept", "one"], ["sum"]),
            helper.make_node("Div", ["sum", "divisor"], ["mean"]),
            helper.make_node("Mul", ["mean", "gain"], ["output"]),
        ]
        values = {"hundred": np.float32(100), "gain": np.float32(gain), "zero": [0], "one": [1]}
        weights = [numpy_helper.from_array(np.array(value), name) for name, value in values.items()]
        rows = helper.make_tensor_value_info("input_0", TensorProto.FLOAT, [None, 4])
        graph = helper.make_graph(steps, "member", [rows], [output_of(None, 1)], weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        return model.SerializeToString()

    assert Session(member(1), 1, ON_CPU).run([np.float32([[100, 0, 0, 0]])]).item() == 50
    assert stack([member(1), member(2)], [draw(2, (4,))]) is None


def test_a_stacked_graph_with_other_answers_is_dropped(models, monkeypatch):
    graphs = store.read(models / "dense/1").graphs
    sample = [draw(2, (4,))]
    weights = StackBuilder.weights
    monkeypatch.setattr(StackBuilder, "weights", lambda *given: weights(*given)[::-1])
    assert stack(graphs, sample) is None


@software
def test_each_architecture_gives_the_same_on_webgpu_and_leaves_the_cpu_no_step(models):
    options = ["--provider", "webgpu", "--fanout", "fused"]
    with (
        Server("serve", models, *options, env=SOFTWARE) as server,
        demur.Client(server.url) as client,
    ):
        for name, shape in SHAPES.items():
            described = client.metadata(name)
            on_cpu = demur.load(models / name, provider="cpu")
            assert described["chosen"]["stacked"], name
            assert described["nodes"].keys() == {"webgpu"}, name
            for rows in (draw(count, shape) for count in (1, 17, 3)):
                served = numbers(client.predict(name, rows, detail=True))
                expected = numbers(on_cpu.predict(rows, detail=True))
                np.testing.assert_allclose(served, expected, 1e-3, 1e-4, err_msg=name)


def numbers(reply):
    return [
        [row.signals["novelty"], *(value for member in row.members for value in member.values())]
        for row in reply.predictions
    ]
