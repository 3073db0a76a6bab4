"""In-process costs, start-up, scaling and large members. Run: python -m benchmarks.engine"""

import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from benchmarks import harness, workload

import demur
from demur.engine.choices import Provider
from demur.engine.cores import available_cores
from demur.engine.providers import open_session

Line = tuple[str, str]
ONE_WORKER = ("--workers", 1, "--provider", "cpu")


def body(rows: int) -> bytes:
    return json.dumps({"instances": workload.rows(rows).tolist()}).encode()


def in_process(models: Path) -> list[Line]:
    loaded = {count: demur.load(models / f"m{count}/bench", provider="cpu") for count in (5, 10)}
    member = open_session(workload.bare_graphs(workload.weights())[0], Provider.CPU)
    row = workload.rows(1)
    feed = {"input_0": row.astype(np.float32)}
    seconds = harness.interleaved(
        {
            "bare": lambda: member.run(None, feed),
            "five": lambda: loaded[5].predict(row),
            "ten": lambda: loaded[10].predict(row),
        }
    )
    bare, five, ten = (1e6 * value for value in seconds.values())
    return [
        (
            "Time for one row: five members in Demur / one member in bare onnxruntime",
            f"{five / bare:.1f} ({five:.0f} / {bare:.1f} µs)",
        ),
        ("Time for one row: ten members / five members", f"{ten / five:.2f}"),
    ]


def start_up() -> list[Line]:
    times, sizes = [], []
    for _ in range(5):
        start = time.perf_counter()
        with harness.demur_server("demo") as (_, pid):
            times.append(time.perf_counter() - start)
            sizes.append(harness.memory_mb(pid))
    return [
        (
            "Start-up of one worker with the demos",
            f"ready in {np.median(times):.2f} s, {max(sizes):.0f} MB",
        )
    ]


def cost(models: Path, rows: int) -> tuple[float, float]:
    """Seconds for one request, and the peak memory above that of the idle server."""
    request = body(rows)
    with harness.demur_server("serve", models, *ONE_WORKER) as (url, pid), httpx.Client() as client:
        idle = harness.memory_mb(pid)
        path = f"{url}/v1/models/bench/predict"
        work = {"post": lambda: client.post(path, content=request).raise_for_status()}
        return harness.interleaved(work, 2)["post"], harness.memory_mb(pid, "VmHWM") - idle


def scaling(models: Path) -> list[Line]:
    small, long, wide = (
        cost(models / name, n) for name, n in (("m5", 1000), ("m5", 10_000), ("m50", 1000))
    )
    return [
        (
            label,
            f"time x {big[0] / small[0]:.1f}, memory x {big[1] / small[1]:.1f} (+{big[1]:.0f} MB)",
        )
        for label, big in (
            ("A request of 10,000 rows / one of 1,000 rows", long),
            ("A request of 1,000 rows: 50 members / 5 members", wide),
        )
    ]


def random_sizes(models: Path) -> list[Line]:
    rows = [json.dumps(row) for row in workload.rows(512).tolist()]
    sizes = random.Random(0)
    marks = []
    with harness.demur_server("serve", models, *ONE_WORKER) as (url, pid), httpx.Client() as client:
        for count in range(1, 10_001):
            content = f'{{"instances": [{",".join(rows[: sizes.randint(1, 512)])}]}}'
            client.post(f"{url}/v1/models/bench/predict", content=content).raise_for_status()
            if count in (1000, 5000, 10_000):
                marks.append(f"{harness.memory_mb(pid):.0f}")
    return [
        ("Memory after 1,000, 5,000 and 10,000 requests of random size", f"{', '.join(marks)} MB")
    ]


def large_members(models: Path) -> list[Line]:
    from benchmarks.resnet import export_resnets

    export_resnets(models / "images")
    images = np.random.default_rng(0).random((4, 3, 224, 224)).round(2)
    heavy = json.dumps({"instances": images.tolist()})
    light = body(1)
    with (
        harness.demur_server("serve", models, "--provider", "cpu") as (url, pid),
        httpx.Client(base_url=url, timeout=120) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        start = time.perf_counter()
        used = harness.cpu_seconds(pid)
        path = "/v1/models/images/predict"
        running = [pool.submit(client.post, path, content=heavy) for _ in range(16)]
        health, small = [], []
        while not running[-1].done():
            health.append(client.get("/health/ready").elapsed.total_seconds())
            small.append(
                client.post("/v1/models/bench/predict", content=light).elapsed.total_seconds()
            )
            time.sleep(0.05)
        busy = (harness.cpu_seconds(pid) - used) / (time.perf_counter() - start)
        for future in running:
            future.result().raise_for_status()
    return [
        ("Cores in use while serving five ResNet-18 members", f"{busy:.2f} of {available_cores()}"),
        *(
            (
                f"Latency of {name} during that load",
                f"median {1e3 * np.median(latencies):.1f} ms, worst {1e3 * max(latencies):.0f} ms",
            )
            for name, latencies in (("a health check", health), ("a small model", small))
        ),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        models = Path(scratch)
        for count in (5, 10, 50):
            workload.bundle(workload.weights(count), models / f"m{count}/bench")
        lines = [*in_process(models), *start_up(), *scaling(models)]
        lines += [*random_sizes(models / "m5"), *large_members(models / "m5")]
    print(harness.table(["Measure", "Result"], lines))


if __name__ == "__main__":
    main()
