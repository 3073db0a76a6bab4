"""The standard regression splits, with the defaults. Run: python -m benchmarks.uci DATA"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning

# RMSE and NLL: Lakshminarayanan, Pritzel and Blundell (2017), Table 1, then the best we found.
_PUBLISHED = {
    "concrete": ("6.03 / 3.06", "4.15 / 2.83"),
    "energy": ("2.09 / 1.38", "0.42 / 0.53"),
    "kin8nm": ("0.09 / -1.20", "0.08 / -1.28"),
    "wine-quality-red": ("0.64 / 0.94", "0.61 / 0.93"),
    "yacht": ("1.58 / 1.18", "0.48 / 0.16"),
}


def score(folder: Path, tested: list[int]) -> tuple[float, float]:
    rows = pd.read_csv(folder / "data.csv")
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        train = learning.saved(rows.drop(index=tested), Path(directory, "train.csv"))
        test = learning.saved(rows.loc[tested], Path(directory, "test.csv"))
        learning.command("train", train, "--target", "y", "--task", "regression", "--out", model)
        found = learning.command("evaluate", model, test, "--target", "y", "--json")["ensemble"]
    return found["rmse"], found["nll"]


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
                "Deep ensembles paper, RMSE / NLL",
                "Best published, RMSE / NLL",
            ],
            [],
        )
    )
    for folder in sorted((options.data / "uci").iterdir()):
        splits = json.loads((folder / "test_splits.json").read_text())[: options.splits]
        rmse, nll = np.transpose(learning.in_parallel(partial(score, folder), splits))
        cells = [folder.name, learning.with_error(rmse, ".3f"), learning.with_error(nll, ".2f")]
        print("|", " | ".join([*cells, *_PUBLISHED.get(folder.name, ("", ""))]), "|", flush=True)


if __name__ == "__main__":
    main()
