"""Evidently's default test for drift, window by window. benchmarks.drift runs it, in its own
environment: python with_evidently.py FOLDER WINDOW prints the row of each stream's first alarm."""

import sys
import warnings
from pathlib import Path

import pandas as pd
from evidently import Report
from evidently.metrics import DriftedColumnsCount


def first_alarm(stream: pd.DataFrame, window: int) -> float:
    reference = stream[~stream.live].drop(columns="live")
    live = stream[stream.live].drop(columns="live")
    for end in range(window, len(live) + 1, window):
        # It refuses a column that is empty in either.
        current = live[end - window : end].dropna(axis=1, how="all")
        result = Report([DriftedColumnsCount()]).run(current, reference[current.columns])
        if result.dict()["metrics"][0]["value"]["share"] >= 0.5:
            return end
    return float("inf")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for file in sorted(Path(sys.argv[1]).iterdir()):
        print(first_alarm(pd.read_parquet(file), int(sys.argv[2])))
