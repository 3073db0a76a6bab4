"""What the benchmarks that train have in common. They go through the public commands."""

import argparse
import contextlib
import io
import json
import logging
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from demur.cli.main import app
from demur.engine.cores import available_cores


def data_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="the folder that docs/reference/evidence.md describes"
    )
    return parser


def command(*arguments: object) -> Any:
    """Runs `demur`, and gives its output, parsed where it is JSON."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        app(list(map(str, arguments)), standalone_mode=False)
    return json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()


def saved(frame: pd.DataFrame, path: Path) -> Path:
    frame.to_csv(path, index=False)
    return path


def one_core() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)


def in_parallel(work: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(available_cores(), context, one_core) as pool:
        return list(pool.map(work, *arguments))


def with_error(values: Any, form: str) -> str:
    """The mean, and its standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):{form}} ± {error:{form}}"
