"""What the user asks of training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from demur.errors import TrainingError, quoted
from demur_export.options import member_count

ENSEMBLE, MC_DROPOUT, BAYES = METHODS = ("ensemble", "mc-dropout", "bayes-by-backprop")

Factory = Callable[[int, int], Any]


@dataclass(frozen=True)
class Recipe:
    method: str
    members: int
    seed: int
    adversarial: float | None
    factory: Factory | None

    @classmethod
    def checked(
        cls, method: str, members: int | None, seed: int, epsilon: float | None, factory: Any
    ) -> "Recipe":
        if method not in METHODS:
            raise TrainingError(f"--method is {quoted(method)}. Give one of: {', '.join(METHODS)}.")
        if epsilon is not None and not 0 < epsilon < math.inf:
            raise TrainingError("--adversarial must be above 0. 0.01 is 1% of each value's range.")
        if factory is not None and (not callable(factory) or hasattr(factory, "_modules")):
            raise TrainingError(
                "model must be a function that builds a new module, as in "
                "lambda inputs, outputs: torch.nn.Linear(inputs, outputs)."
            )
        count = member_count(members, 5 if method == ENSEMBLE else 20, seed, "`members=`")
        return cls(method, count, seed, epsilon, factory)
