"""Mends what the tracer gets wrong in torch's own layers, where sequences vary in length."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence


@contextlib.contextmanager
def for_any_length() -> Iterator[None]:
    """Has attention and packed sequences take steps that mean the same, and can be traced."""
    with (
        mock.patch.object(functional, "_in_projection_packed", _projected_apart),
        nn.modules.module.register_module_forward_hook(_with_output_unpacked),
    ):
        yield


def _projected_apart(
    query: Tensor, key: Tensor, value: Tensor, weights: Tensor, biases: Tensor | None = None
) -> list[Tensor]:
    """Projects attention's inputs one by one. Together, their length would be frozen."""
    each_bias = (None,) * 3 if biases is None else biases.chunk(3)
    parts = zip((query, key, value), weights.chunk(3), each_bias, strict=True)
    return [functional.linear(values, weight, bias) for values, weight, bias in parts]


def _with_output_unpacked(layer: nn.Module, inputs: object, result: Any) -> Any:
    """Unpacks a recurrent layer's output and packs it again, and makes its last state need that.

    The tracer takes a packed sequence only if it is unpacked, and many members use just the state.
    """
    if not (isinstance(layer, nn.RNNBase) and isinstance(result[0], PackedSequence)):
        return None
    packed, state = result
    steps, lengths = nn.utils.rnn.pad_packed_sequence(PackedSequence(*packed[:2]))
    data, batch_sizes = torch._pack_padded_sequence(steps, lengths, False)
    nothing = 0 * steps[0, :, :1]
    if isinstance(state, Tensor):
        state = state + nothing
    else:
        state = tuple(part + nothing for part in state)
    return packed._replace(data=data, batch_sizes=batch_sizes), state
