"""SUPPORT2, with the defaults and beside CatBoost. Run: python -m benchmarks.support2 DATA"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from benchmarks.clinical import FEATURES, TARGET, answerable, chances
from benchmarks.uci import CATBOOST, seconds
from catboost import CatBoostClassifier
from sklearn.metrics import log_loss, roc_auc_score


def score(source: Path, seed: int) -> list[tuple[float, float, float]]:
    """For Demur and then CatBoost, on the rows that benchmarks.clinical trains and tests on."""
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    train = rows[:5000]
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        file = learning.saved(train, Path(directory, "train.csv"))
        options = ("--target", TARGET, "--features", FEATURES, "--out", model)
        our_time = seconds(learning.command, "train", file, *options)
        test = answerable(model, rows[7000:])
        ours = chances(model, test)
    table = rows[FEATURES.split(",")]
    categories = list(table.select_dtypes(exclude="number"))
    table = table.fillna(dict.fromkeys(categories, "missing"))  # it takes gaps only in numbers
    trees = CatBoostClassifier(cat_features=categories, **CATBOOST)
    their_time = seconds(trees.fit, table.loc[train.index], train[TARGET])
    theirs = trees.predict_proba(table.loc[test.index])[:, 1]
    return [
        (roc_auc_score(test[TARGET], chance), log_loss(test[TARGET], chance), time)
        for chance, time in ((ours, our_time), (theirs, their_time))
    ]


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    work = partial(score, options.data / "clinical/support2.csv")
    by_method = np.transpose(learning.in_parallel(work, range(options.shuffles)), (1, 2, 0))
    lines = [
        [
            name,
            *(learning.with_error(scores, ".4f") for scores in (auroc, nll)),
            f"{time.mean():.1f}",
        ]
        for name, (auroc, nll, time) in zip(("Demur", "CatBoost"), by_method, strict=True)
    ]
    print(harness.table(["SUPPORT2", "AUROC", "NLL", "CPU seconds to train"], lines))


if __name__ == "__main__":
    main()
