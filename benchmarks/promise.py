"""Does the promise hold? Simulated calibrations where each row's chance of error is known.

Run: python -m benchmarks.promise
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from benchmarks import harness, workload
from scipy.special import expit, ndtr

from demur.calibration.steps import calibrate
from demur.core.calibration_request import CalibrationRequest
from demur.core.replies import TRADE
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError
from demur.export import export
from demur.files.labelled import Labelled
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor

MAX_ERROR = 0.1
CONFIDENCE = 0.9
TOLERANCE = 1.5
_SIGNAL = np.array([1.5, -1.0, 0.5, 0.0])
_NOISE = np.array([0.0, 0.0, 0.3, 0.4])  # the log of a regression row's standard deviation


@dataclass(frozen=True)
class World:
    """Rows are standard normal. The members are somewhat wrong, and too sure of themselves."""

    classifies: bool

    def truth(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if self.classifies:
            return (random.random(len(rows)) < expit(rows @ _SIGNAL)).astype(int)
        return random.normal(rows @ _SIGNAL, np.exp(rows @ _NOISE))[:, None]

    def chance_of_error(self, rows: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """`answer` is the predicted mean, or for classes a number that is above 0 for class 1."""
        if self.classifies:
            return expit(-np.sign(answer) * (rows @ _SIGNAL))
        off = answer - rows @ _SIGNAL
        spread = np.exp(rows @ _NOISE)
        return ndtr((off - TOLERANCE) / spread) + ndtr((-off - TOLERANCE) / spread)

    def ensemble(self, directory: Path) -> Ensemble:
        random = np.random.default_rng(0)
        ideal = 1.7 * _SIGNAL[:, None] if self.classifies else np.stack([_SIGNAL, 2 * _NOISE], 1)
        bias = np.zeros(1) if self.classifies else np.array([0.0, -1.0])
        paths = [directory / f"{member}.onnx" for member in range(5)]
        for path in paths:
            weight = ideal + random.normal(0, 0.1, ideal.shape)
            onnx.save(workload.graph([(weight.astype("f"), bias.astype("f"))]), path)
        head = "logits" if self.classifies else "mean,logvar"
        version = export(paths, directory / "m", head=head, data=random.normal(size=(2000, 4)))
        return Ensemble(version, ON_CPU)


@dataclass(frozen=True)
class Result:
    broken: float  # the share of calibrations whose true error among trades is over the limit
    refused: float
    traded: float  # on average, with 0 for a refusal
    oracle: float  # what trades if the true answers and each row's true chance of error are known


def simulate(world: World, rows: int, runs: int, population: int = 200_000) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        ensemble = world.ensemble(Path(scratch))
        everyone = np.random.default_rng(1).normal(size=(population, 4))
        errors, shares = np.array(list(_trials(world, ensemble, everyone, rows, runs))).T
    chances = np.sort(world.chance_of_error(everyone, everyone @ _SIGNAL))
    oracle = np.mean(np.cumsum(chances) <= MAX_ERROR * np.arange(1, population + 1))
    return Result(np.mean(errors > MAX_ERROR), np.mean(shares == 0), shares.mean(), oracle)


def _trials(
    world: World, ensemble: Ensemble, everyone: np.ndarray, rows: int, runs: int
) -> Iterator[tuple[float, float]]:
    batch = ensemble.input.from_flat(everyone)
    outputs = ensemble.outputs(batch)
    tolerance = () if world.classifies else (TOLERANCE,)
    request = CalibrationRequest(max_error=MAX_ERROR, confidence=CONFIDENCE, tolerance=tolerance)
    for run in range(runs):
        random = np.random.default_rng([rows, run])
        sample = random.normal(size=(rows, 4))
        try:
            bundle = calibrate(ensemble, Labelled("", sample, world.truth(sample, random)), request)
        except CalibrationError:
            yield 0.0, 0.0
            continue
        judged = Predictor(bundle, ensemble.engine).judge(batch, outputs)
        answer = judged.estimate.mean[:, -1] - 0.5 * world.classifies
        trades = judged.gate_result.decisions == TRADE
        yield world.chance_of_error(everyone, answer)[trades].mean(), trades.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    lines = []
    for name, world in (("classification", World(True)), ("regression", World(False))):
        for rows in (500, 3000):
            result = simulate(world, rows, runs)
            shares = (
                result.broken,
                result.refused,
                result.traded,
                result.oracle,
                result.traded / result.oracle,
            )
            lines.append([name, f"{rows:,}", *(f"{share:.1%}" for share in shares)])
    header = [
        "Task",
        "Calibration rows",
        "Promise broken",
        "Calibration refused",
        "Rows traded",
        "Rows the oracle trades",
        "Traded, relative to the oracle",
    ]
    print(harness.table(header, lines))


if __name__ == "__main__":
    main()
