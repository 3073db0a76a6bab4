"""The standard regression splits, beside CatBoost. Run: python -m benchmarks.uci DATA"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from catboost import CatBoostRegressor

# Otherwise it keeps its defaults, as Demur does.
CATBOOST = {"thread_count": 1, "allow_writing_files": False, "verbose": False}

# RMSE and NLL: Lakshminarayanan, Pritzel and Blundell (2017), Table 1, then the best we found.
_PUBLISHED = {
    "concrete": ("6.03 / 3.06", "4.15 / 2.83"),
    "energy": ("2.09 / 1.38", "0.42 / 0.53"),
    "kin8nm": ("0.09 / -1.20", "0.08 / -1.28"),
    "wine-quality-red": ("0.64 / 0.94", "0.61 / 0.93"),
    "yacht": ("1.58 / 1.18", "0.48 / 0.16"),
}


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def score(folder: Path, tested: list[int]) -> tuple[float, ...]:
    """Demur's RMSE, NLL and time, which includes the export. Then CatBoost's RMSE and time."""
    rows = pd.read_csv(folder / "data.csv")
    known = rows.drop(index=tested)
    asked = rows.loc[tested]
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        train = learning.saved(known, Path(directory, "train.csv"))
        test = learning.saved(asked, Path(directory, "test.csv"))
        options = ("--target", "y", "--task", "regression", "--out", model)
        own_time = seconds(learning.command, "train", train, *options)
        figures = learning.command("evaluate", model, test, "--target", "y", "--json")["ensemble"]
    trees = CatBoostRegressor(**CATBOOST)
    their_time = seconds(trees.fit, known.drop(columns="y"), known.y)
    errors = trees.predict(asked.drop(columns="y")) - asked.y
    return figures["rmse"], figures["nll"], own_time, np.sqrt(np.mean(errors**2)), their_time


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--splits", type=int, default=20)
    options = parser.parse_args()
    print(
        harness.table(
            [
                "Data set",
                "RMSE",
                "NLL",
                "CatBoost's RMSE",
                "CPU seconds to train, Demur / CatBoost",
                "Deep ensembles paper, RMSE / NLL",
                "Best published, RMSE / NLL",
            ],
            [],
        )
    )
    for folder in sorted((options.data / "uci").iterdir()):
        splits = json.loads((folder / "test_splits.json").read_text())[: options.splits]
        by_split = learning.in_parallel(partial(score, folder), splits)
        rmse, nll, own_time, their_rmse, their_time = np.transpose(by_split)
        cells = [
            folder.name,
            learning.with_error(rmse, ".3f"),
            learning.with_error(nll, ".2f"),
            learning.with_error(their_rmse, ".3f"),
            f"{own_time.mean():.1f} / {their_time.mean():.1f}",
        ]
        print("|", " | ".join([*cells, *_PUBLISHED.get(folder.name, ("", ""))]), "|", flush=True)


if __name__ == "__main__":
    main()
