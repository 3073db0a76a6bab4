"""A simulated market with a planted edge, and members that are fitted to its history."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from demur.arrays import Floats

SIGNALS = ("momentum", "news")
TARGET = "next_return"
SYMBOLS = tuple(f"SIM{letter}" for letter in "ABCDEFGHIJ")

_EDGE = np.array([0.45, 0.45])  # the percent that a unit of each signal adds to a return
_SHARED_NOISE = 0.4  # in percent, of all a day's stocks
_OWN_NOISE = 0.9
_FIRST_DAY = np.datetime64("2020-01-01")
_MEMBERS = 5


@dataclass(frozen=True)
class Day:
    """What is known of each stock at a day's close, and the return that follows."""

    date: str
    signals: Floats  # (stocks, signals)
    returns: Floats  # (stocks,), in percent


class Market:
    """Makes one trading day after another. While it `is_reversed`, the signals mislead."""

    def __init__(self, seed: int = 0) -> None:
        self.is_reversed = False
        self._random = np.random.default_rng(seed)
        self._days = 0

    def next_day(self) -> Day:
        date = np.busday_offset(_FIRST_DAY, self._days)
        self._days += 1
        normal = self._random.normal
        signals = normal(size=(len(SYMBOLS), len(SIGNALS))).round(3)
        edge = -_EDGE if self.is_reversed else _EDGE
        noise = _SHARED_NOISE * normal() + _OWN_NOISE * normal(size=len(SYMBOLS))
        return Day(str(date), signals, returns=(signals @ edge + noise).round(3))


def write_history(days: Sequence[Day], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*SIGNALS, TARGET])
        for day in days:
            writer.writerows(np.column_stack([day.signals, day.returns]).tolist())


def write_members(days: Sequence[Day], reads: Sequence[str], folder: Path) -> None:
    """Fits a line to the signals that it `reads`, once for each member, on days drawn at random.

    Least squares stands in for a network, so that the tour needs no PyTorch.
    """
    folder.mkdir()
    random = np.random.default_rng(0)
    is_read = np.isin(SIGNALS, reads)
    for number in range(_MEMBERS):
        drawn = [days[index] for index in random.integers(len(days), size=len(days))]
        signals = np.concatenate([day.signals for day in drawn]) * is_read
        returns = np.concatenate([day.returns for day in drawn])
        slopes = np.linalg.lstsq(signals, returns)[0]
        variance = float(np.var(returns - signals @ slopes))
        onnx.save(_member(slopes, variance), folder / f"{number}.onnx")


def _member(slopes: Floats, variance: float) -> onnx.ModelProto:
    """Builds the graph that gives a row's mean and variance."""
    weights = {"slopes": np.column_stack([slopes, np.zeros_like(slopes)]), "base": [0, variance]}
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["signals", *weights], ["forecast"])],
        "member",
        [helper.make_tensor_value_info("signals", TensorProto.FLOAT, ["rows", len(SIGNALS)])],
        [helper.make_tensor_value_info("forecast", TensorProto.FLOAT, ["rows", 2])],
        [
            numpy_helper.from_array(np.asarray(values, np.float32), name)
            for name, values in weights.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
