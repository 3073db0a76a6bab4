"""What callers get from a server on the GPU, and whether promotions leave memory behind."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from benchmarks import harness
from benchmarks.architectures import Architecture

from demur.engine.choices import EngineOptions, Provider
from demur.transports.python.calls import as_binary_rows


def measures(
    architecture: Architecture, version: Path, options: EngineOptions, promotions: int
) -> list[list[object]]:
    model = version.parent
    lines = []
    flags = ["--provider", options.provider, "--devices", ",".join(map(str, options.devices))]
    if options.cuda_graphs:
        flags.append("--cuda-graphs")
    with harness.demur_server("serve", model, *flags) as (url, pid):
        url = f"{url}/v1/models/{model.name}"
        for rows, connections in (1, 1), (1, 16), (architecture.batch, 2):
            load = harness.wrk(f"{url}/predict", *_body(architecture, rows, connections))
            result = f"{rows * load.per_second:,.0f} rows a second, 99% within {load.p99_ms:.1f} ms"
            if failed := load.refused + load.broken:
                result += f", {failed} failed"
            lines.append([f"{rows}-row requests, {connections} at a time", result])
        lines.append(["Memory at first", _memory(pid, options)])
        for number in map(str, range(2, 2 + promotions)):
            shutil.copytree(version, model / number, copy_function=os.link)
            subprocess.run(
                [*harness.DEMUR, "promote", model / number], check=True, capture_output=True
            )
            assert harness.await_answer(url).json()["version"] == number
        lines.append([f"Memory after {promotions} promotions", _memory(pid, options)])
    return lines


def _body(
    architecture: Architecture, count: int, connections: int
) -> tuple[bytes, int, int, int | None]:
    """As `Client` would send it, with the rest of wrk's arguments."""
    rows = architecture.rows(count)
    described, raw = as_binary_rows(rows) or (rows.tolist(), b"")
    text = json.dumps({"instances": described}).encode()
    return text + raw, connections, 2, len(text) if raw else None


def _memory(pid: int, options: EngineOptions) -> str:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    summary = f"{sum(map(harness.memory_mb, [pid, *map(int, children)])):,.0f} MB"
    if options.provider in (Provider.CUDA, Provider.TENSORRT):
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        summary += f", and {sum(map(int, subprocess.check_output(query).split())):,} MB on GPUs"
    return summary
