"""Splits stacked recurrent layers, whose dropout otherwise hides inside one kernel."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence


def expose_dropout(module: nn.Module) -> None:
    """In place. Each keeps its attributes, which the user's forward may read."""
    for stacked in list(module.modules()):
        if isinstance(stacked, nn.RNNBase) and stacked.dropout and stacked.num_layers > 1:
            layers = [_layer(stacked, index) for index in range(stacked.num_layers)]
            stacked.add_module("single_layers", nn.ModuleList(layers))
            stacked.add_module("between_layers", nn.Dropout(stacked.dropout))
            stacked.forward = partial(_forward, stacked.eval())


def _layer(stacked: nn.RNNBase, index: int) -> nn.Module:
    kind = next(it for it in (nn.LSTM, nn.GRU, nn.RNN) if isinstance(stacked, it))
    own = {nn.LSTM: ["proj_size"], nn.RNN: ["nonlinearity"]}.get(kind, [])
    names = ["hidden_size", "bias", "batch_first", "bidirectional", *own]
    inputs = getattr(stacked, f"weight_ih_l{index}")
    layer = kind(inputs.shape[1], dtype=inputs.dtype, **{it: getattr(stacked, it) for it in names})
    weights = {it: getattr(stacked, it.replace("_l0", f"_l{index}")) for it in layer.state_dict()}
    layer.load_state_dict(weights)
    return layer


def _forward(stacked: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    ways, paired, finals = 1 + stacked.bidirectional, isinstance(stacked, nn.LSTM), []
    for index, layer in enumerate(stacked.single_layers):
        if index and not isinstance(input, PackedSequence):
            input = stacked.between_layers(input)
        own = slice(index * ways, (index + 1) * ways)
        state = None if hx is None else tuple(it[own] for it in hx) if paired else hx[own]
        input, final = layer(input, state)
        finals.append(final)
    return input, tuple(map(torch.cat, zip(*finals, strict=True))) if paired else torch.cat(finals)
