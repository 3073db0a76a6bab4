"""`--fit-noise` for LightGBM members on 20 stocks. Run: python -m benchmarks.noise"""

import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
from benchmarks import harness, learning, stocks
from onnxmltools.convert.common.data_types import FloatTensorType

import demur
from demur.export import export

_FIFTHS = ["Calmest fifth", "Second", "Third", "Fourth", "Wildest fifth"]


def trees(rows: pd.DataFrame, directory: Path) -> Path:
    """Trained on squared error, so that each gives only a mean."""
    features = rows.drop(columns=stocks.TARGET)
    paths = []
    shape = [("x", FloatTensorType([None, features.shape[1]]))]
    for seed in range(5):
        member = lightgbm.LGBMRegressor(
            learning_rate=0.02,
            subsample=0.5,
            subsample_freq=1,
            random_state=seed,
            verbose=-1,
            n_jobs=1,
        ).fit(features, rows[stocks.TARGET])
        paths.append(directory / f"{seed}.onnx")
        onnx.save(onnxmltools.convert_lightgbm(member, initial_types=shape), paths[-1])
    return export(paths, directory / "m", head="mean", data=rows, target=stocks.TARGET)


def main() -> None:
    learning.one_core()
    rows = stocks.daily_rows().drop(columns="stock")
    lines = []
    held = rows.loc["2003":"2006-12-28"].reset_index()
    test = rows.loc["2007":]
    fifths = pd.qcut(test.own_volatility_21d.to_numpy(), 5, labels=False)
    with tempfile.TemporaryDirectory() as directory:
        model = trees(rows.loc[:"2002-12-30"], Path(directory))
        for name, varies in (("One noise for all rows", False), ("`--fit-noise`", True)):
            version = demur.calibrate(
                model, held, target=stocks.TARGET, time_column="date", fit_noise=varies
            )
            predictions = demur.load(version).predict(test).predictions
            low, high = np.transpose([prediction.interval for prediction in predictions])
            covered = test[stocks.TARGET].between(low, high).to_numpy()
            shares = [covered.mean(), *(covered[fifths == fifth].mean() for fifth in range(5))]
            lines.append(
                [name, *(f"{share:.1%}" for share in shares), f"{np.mean(high - low):.2f}"]
            )
    print(harness.table(["Calibration", "All rows", *_FIFTHS, "Mean width"], lines))


if __name__ == "__main__":
    main()
