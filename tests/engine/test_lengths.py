"""Engines run rows of any length, though they were warmed up and timed on one."""

import numpy as np
import onnx.parser
import pytest

from demur.engine.batch_sizes import BatchSizes
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.lengths import SampleLength
from demur.engine.placement import open_engine
from demur.errors import ProviderError

GAINS = (1.0, 2.0, 3.0)


def averaging(gain):
    """Divides by a length that it reads from the shape, which stacking would make a constant."""
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        member (float[rows, steps, 2] input_0) => (float[rows, 2] output)
        <int64[1] axis = {{1}}, float gain = {{{gain}}}> {{
            total = ReduceSum <keepdims = 0> (input_0, axis)
            count = Shape <start = 1, end = 2> (input_0)
            length = Cast <to = 1> (count)
            mean = Div(total, length)
            output = Mul(mean, gain)
        }}""").SerializeToString()


def steps(rows, length):
    return np.random.default_rng(length).normal(size=(rows, length, 2)).astype(np.float32)


@pytest.mark.parametrize("fanout", [Fanout.FUSED, Fanout.THREADS])
@pytest.mark.parametrize("threads", [1, 3])
def test_each_run_gets_its_own_rows_answers(fanout, threads):
    options = EngineOptions(Provider.CPU, fanout, threads, steps_axes=(0,))
    engine = open_engine(list(map(averaging, GAINS)), [steps(4, 8)], options)
    few = [steps(1, 3)]
    many = [steps(1, 1), steps(700, 8), steps(5, 2000), steps(30_000, 2)]
    for runs in (few, many):
        outputs = engine.run_each([[run] for run in runs])
        for run, output in zip(runs, outputs, strict=True):
            expected = np.multiply.outer(GAINS, run.mean(axis=1))
            np.testing.assert_allclose(output, expected, atol=1e-5)
            np.testing.assert_allclose(engine.run([run]), expected, atol=1e-5)


def test_longer_rows_run_in_smaller_batches():
    length = SampleLength([steps(4, 8)], (0,))
    at_once = [length.rows_at_once([steps(1, count)], 64) for count in (2, 8, 16, 4000)]
    assert at_once == [64, 64, 16, 1]
    sizes = BatchSizes({1: 1.0, 16: 2.0, 64: 3.0})
    assert (sizes.cover(40), sizes.cover(40, most=16)) == ([64], [16, 16, 16])


@pytest.mark.parametrize(
    "options", [{"provider": Provider.TENSORRT}, {"provider": Provider.CUDA, "cuda_graphs": True}]
)
def test_what_needs_one_shape_is_refused(options):
    with pytest.raises(ProviderError, match="differ in length"):
        EngineOptions(**options, steps_axes=(0,))
