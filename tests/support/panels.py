"""Rows that come by the day and by the site, and models that were calibrated on them."""

import numpy as np
import pandas as pd

import demur

from . import labelled

SITES = ("North", "South", "Wild", "Tiny")


def dates(count, first=0):
    return (np.datetime64("2020-01-01") + first + np.arange(count)).astype(str)


def day_rows(days, seed=0, size=20):
    frame = labelled.class_rows(days * size, seed)
    symbols = np.tile([f"S{number}" for number in range(size)], days)
    return frame.assign(date=dates(days).repeat(size), symbol=symbols)


def site_rows(count, seed=0):
    """South is twice as noisy as North, nothing can be told of Wild, and Tiny has 8 rows."""
    frame = labelled.number_rows(3 * count + 8, seed)
    site = np.repeat(SITES, [count, count, count, 8])
    mean = frame[labelled.FEATURES] @ labelled.SIGNAL
    noise = pd.Series(site).map({"North": 1, "South": 2, "Wild": 30, "Tiny": 1})
    return frame.assign(site=site, y=mean + noise * (frame.y - mean))


def by_day(out):
    model = labelled.classifier(out)
    return demur.calibrate(model, day_rows(400), target="y", max_error=0.1, time_column="date")


def by_site(out):
    options = {"max_error": 0.1, "tolerance": 2.5, "by": "site"}
    return demur.calibrate(labelled.regressor(out), site_rows(2000), target="y", **options)
