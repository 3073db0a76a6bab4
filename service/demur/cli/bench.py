"""`demur bench`."""

import json
from typing import Annotated

from typer import Option

from demur.cli.options import AsJson, CudaGraphs, Devices, ModelPath, Tf32, device_list
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.flags import with_flags


def bench(
    model: ModelPath,
    provider: Annotated[Provider | None, Option(help="Measure only this provider.")] = None,
    batch: Annotated[
        int, Option(min=1, max=100_000, help="The rows in a batch, for the throughput.")
    ] = 256,
    seconds: Annotated[
        float, Option(min=0.01, max=600, help="How long each measurement lasts.")
    ] = 1.0,
    devices: Devices = "0",
    cuda_graphs: CudaGraphs = False,
    tf32: Tf32 = False,
    as_json: AsJson = False,
) -> None:
    """Measure latency and throughput in process, for each provider and fan-out.

    The times run from checking the rows to making the decision, and leave out HTTP.
    """
    from demur.cli.timing import measure

    providers = [provider] if provider else [each for each in Provider if each is not Provider.AUTO]
    ways = (
        EngineOptions(
            each, fanout, devices=device_list(devices), cuda_graphs=cuda_graphs, tf32=tf32
        )
        for each in providers
        for fanout in (Fanout.FUSED, Fanout.THREADS)
    )
    report = measure(model, ways, batch, seconds)
    report["unavailable"] = [with_flags(reason) for reason in report["unavailable"]]
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(f"{'provider':10}{'fan-out':9}{'1 row, median':>15}{'1 row, p99':>13}  rows/s at {batch}")
    for result in report["results"]:
        print(
            f"{result['provider']:10}{result['fanout']:9}{result['median_ms']:12.3f} ms"
            f"{result['p99_ms']:10.3f} ms  {result['rows_per_second']:,.0f}"
        )
    print("\nFrom checking the rows to the decision, without HTTP.")
    for reason in report["unavailable"]:
        print(reason)
