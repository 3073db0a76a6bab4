"""Makes the plain and the compressed versions that the benchmarks compare."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import onnx
from benchmarks.compression.cases import Case

import demur
from demur.engine.graphs import OUTPUT, prune
from demur.export import compress
from demur_export.assembly.likeness import LIKENESS_STEPS


@dataclass(frozen=True)
class Pair:
    """Two versions of the same members, calibrated alike."""

    plain: Path
    compressed: Path


def built(case: Case, folder: Path) -> dict[str, Pair]:
    """Exports, calibrates and compresses as a user would, and calibrates under each gate."""
    plain, compressed = folder / "plain", folder / "compressed"
    if not (plain / "1").exists():
        case.exported(plain)
    pairs = {}
    for number, (gate, options) in enumerate(case.gates.items(), start=2):
        for model in (plain, compressed):
            if model == compressed and not (compressed / "1").exists():
                scratch = shutil.copytree(plain / "2", folder / "scratch/1", dirs_exist_ok=True)
                compressed.mkdir(exist_ok=True)
                compress(scratch, case.train, provider="cpu").rename(compressed / "1")
            if not (model / str(number)).exists():
                demur.calibrate(model / "1", case.held, target=case.target, **options)
        pairs[gate] = Pair(plain / str(number), compressed / str(number))
    return pairs


def bare_graph(member: bytes) -> bytes:
    """Returns a member as it was trained, without the steps that measure novelty."""
    model = onnx.load_from_string(member)
    for node in model.graph.node:
        if node.output[0] == OUTPUT:
            node.input[0] = f"{LIKENESS_STEPS}_head"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value -= 1
    prune(model.graph)
    return model.SerializeToString()
