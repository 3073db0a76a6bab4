"""What a member returns. Each head's task, in `pipeline/tasks`, says what its values mean."""

from enum import StrEnum
from functools import cached_property


class Head(StrEnum):
    MEAN = "mean"
    VARIANCE = "mean,variance"
    LOGVAR = "mean,logvar"
    STD = "mean,std"
    STUDENT = "mean,scale,df"
    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    MULTI_LABEL = "multi-label"

    @cached_property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.value.split(","))

    @property
    def classifies(self) -> bool:
        """Whether it picks one class. The findings of MULTI_LABEL are targets instead."""
        return self in (Head.LOGITS, Head.PROBABILITIES)

    @property
    def regresses(self) -> bool:
        return self.parts[0] == "mean"
