"""A toy head: each member gives the two ends of a range, in which any value is as likely."""

import numpy as np

from demur.heads.regression import Mixture, RegressionHead, RegressionSettings, scaled


class RangeSettings(RegressionSettings):
    usual_width: float | None = None


class RangeHead(RegressionHead):
    name = "low,high"
    parts = ("low", "high")
    settings_type = RangeSettings

    @classmethod
    def combine(cls, parts, scale=None):
        lows, highs = parts
        variances = np.where(highs >= lows, (highs - lows) ** 2 / 12, np.nan)
        return Mixture.of((lows + highs) / 2, scaled(variances, scale))

    @classmethod
    def in_target_units(cls, mean, scale):
        return [(scale, mean), (scale, mean)]

    @classmethod
    def check_member(cls, member):
        lows, highs = np.split(member.values, 2, axis=1)
        member.require_rare("a high below its low", highs < lows, "Return the low end first.")

    def fit(self, rows, request):
        lows, highs = self.split(rows.outputs)
        width = float(np.median(highs - lows))
        return super().fit(rows, request).model_copy(update={"usual_width": width})

    def fitted_facts(self):
        yield from super().fitted_facts()
        yield f"a range is usually {self.settings.usual_width:.1f} wide"
