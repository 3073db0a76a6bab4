"""What the user asks of training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from demur.errors import TrainingError, quoted
from demur_export.options import member_count

ENSEMBLE = "ensemble"
MC_DROPOUT = "mc-dropout"
BAYES = "bayes-by-backprop"
METHODS = (ENSEMBLE, MC_DROPOUT, BAYES)

Factory = Callable[[int, int], Any]  # builds a module from its numbers of inputs and outputs


@dataclass(frozen=True)
class Recipe:
    """The options of training, once they are checked."""

    method: str
    members: int
    seed: int
    adversarial: float | None
    factory: Factory | None

    @classmethod
    def checked(
        cls, method: str, members: int | None, seed: int, adversarial: float | None, factory: Any
    ) -> "Recipe":
        if method not in METHODS:
            raise TrainingError(
                f"`method=` is {quoted(method)}. Give one of: {', '.join(METHODS)}."
            )
        if adversarial is not None and not 0 < adversarial < math.inf:
            raise TrainingError("`adversarial=` must be above 0. 0.01 is 1% of each value's range.")
        if factory is not None and (not callable(factory) or hasattr(factory, "_modules")):
            raise TrainingError(
                "model must be a function that builds a new module, as in "
                "lambda inputs, outputs: torch.nn.Linear(inputs, outputs)."
            )
        count = member_count(members, 5 if method == ENSEMBLE else 20, seed, "`members=`")
        return cls(
            method=method, members=count, seed=seed, adversarial=adversarial, factory=factory
        )
