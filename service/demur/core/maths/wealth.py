"""What the breaker and the test for drift share: a bet that something changed at some step.

The stake is spread over every step at which the change might start. While nothing has changed, the
wealth is a non-negative supermartingale that starts at 1 at most, so by Ville's inequality it ever
reaches 1/a with a chance of at most a. Stake kept back for later starts is why a long quiet run
doesn't dull the test.
"""

import numpy as np

from demur.arrays import Floats

# The chance of ever raising an alarm about a model for which nothing has changed.
FALSE_ALARM_CHANCE = 0.05
THRESHOLD = 1 / FALSE_ALARM_CHANCE  # the wealth that raises one
# Far past any threshold, and far from overflow.
_MOST_LOG_WEALTH = 230.0


def unspent(steps: Floats, half_spent: float) -> Floats:
    """Returns the stake that is left after so many steps. Half is left after `half_spent`."""
    return 1 / (1 + steps / half_spent)


@np.errstate(divide="ignore")
def wealth_path(before: Floats, stakes: Floats, log_gains: Floats) -> Floats:
    """Returns the wealth after each step, starting from `before`.

    Steps are on the first axis. Each adds its stake, and then multiplies all by its gain.
    """
    gained = np.cumsum(log_gains, axis=0)
    placed = np.logaddexp.accumulate(np.log(stakes) + log_gains - gained, axis=0)
    logs = np.logaddexp(placed, np.log(before)) + gained
    wealth: Floats = np.exp(np.minimum(logs, _MOST_LOG_WEALTH))
    return wealth
