"""The peak memory of `demur calibrate --by`. Run: python -m benchmarks.calibration_memory"""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from benchmarks import harness, workload

from demur.export import export

FEATURES = [f"x{index}" for index in range(10)]
HEADS = {"return": "mean,logvar", "finding": "logits"}  # by target
_SIZES = (200_000, 2_000_000)
_MEMBERS = 5
_SITES = 20
_ROWS_A_DAY = 1000
_VISITS = 4
_SLOPES = np.linspace(-1, 1, len(FEATURES))
_MOST_MB = 1000
# Linux starts a process's peak at its parent's, so a small parent stands between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * 1024 / 1e6, used.ru_utime + used.ru_stime)
"""


class Case(NamedTuple):
    target: str
    ending: str
    options: str = ""


CASES = [
    Case("return", "csv"),
    Case("return", "parquet", "--max-error 0.1 --tolerance 2"),
    Case("return", "csv", "--max-error 0.1 --tolerance 2 --time-column day"),
    Case("finding", "parquet"),
    Case("finding", "csv", "--max-error 0.1"),
    Case("finding", "parquet", "--max-error 0.1 --group-column patient"),
]


def drawn(count: int, case: Case, seed: int = 1) -> pa.Table:
    """The truth is the members' own line, with noise."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(count, len(FEATURES))).round(5)
    columns = dict(zip(FEATURES, features.T, strict=True))
    line = features @ _SLOPES
    if case.target == "return":
        columns["return"] = (line + np.exp(features[:, 0] / 4) * random.normal(size=count)).round(5)
    else:
        columns["finding"] = np.where(line > random.logistic(size=count), "present", "absent")
    columns["site"] = np.char.add("site ", random.integers(_SITES, size=count).astype(str))
    if "--time-column" in case.options:
        columns["day"] = np.datetime64("2015-01-01") + np.arange(count) // _ROWS_A_DAY
    if "--group-column" in case.options:
        columns["patient"] = np.char.add("patient ", (np.arange(count) // _VISITS).astype(str))
    return pa.table(columns)


def saved(table: pa.Table, path: Path) -> Path:
    write = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
    write(table, path)
    return path


def model(target: str, directory: Path) -> Path:
    random = np.random.default_rng(0)
    paths = []
    log_variance = np.eye(len(FEATURES))[0] / 2
    weight = np.c_[_SLOPES, log_variance] if target == "return" else np.c_[0 * _SLOPES, _SLOPES]
    for index in range(_MEMBERS):
        member_weight = (weight + random.normal(0, 0.02, weight.shape)).astype(np.float32)
        paths.append(directory / f"{index}.onnx")
        onnx.save(workload.graph([(member_weight, np.zeros(2, np.float32))]), paths[-1])
    data = drawn(5000, Case(target, "csv"), seed=0)
    out = directory / "model"
    head = HEADS[target]
    classes = None if target == "return" else ["absent", "present"]
    return export(
        paths, out, head=head, data=data, features=FEATURES, target=target, classes=classes
    ).parent


def measured(case: Case, count: int) -> tuple[float, float]:
    """The peak in MB, and the seconds of CPU."""
    with tempfile.TemporaryDirectory() as name:
        data = saved(drawn(count, case), Path(name, f"rows.{case.ending}"))
        command = [*harness.DEMUR, "calibrate", model(case.target, Path(name)), data]
        command += ["--target", case.target, "--by", "site", *case.options.split()]
        printed = subprocess.check_output(
            [harness.DEMUR[0], "-c", _MEASURE, *command], env=os.environ | harness.QUIET
        )
    peak, seconds = map(float, printed.split())
    return peak, seconds


def main() -> None:
    lines = []
    highest = 0.0
    for case in CASES:
        results = [measured(case, count) for count in _SIZES]
        highest = max(highest, *(peak for peak, _ in results))
        lines.append([*case, *(f"{peak:,.0f} MB, {seconds:.0f} s" for peak, seconds in results)])
    own_mb = [count * 8 * (len(FEATURES) + 1) / 1e6 for count in _SIZES]
    sizes = [f"{count:,} rows ({mb:.0f} MB)" for count, mb in zip(_SIZES, own_mb, strict=True)]
    print(harness.table(["Target", "File", "Options beside `--by site`", *sizes], lines))
    if highest >= _MOST_MB:
        raise SystemExit(f"A calibration took {highest:,.0f} MB, and may take {_MOST_MB:,}.")


if __name__ == "__main__":
    main()
