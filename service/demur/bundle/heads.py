"""What a member returns. Each head's task, in `pipeline/tasks`, says what its values mean."""

from enum import StrEnum


class Head(StrEnum):
    MEAN = "mean"
    VARIANCE = "mean,variance"
    LOGVAR = "mean,logvar"
    STD = "mean,std"
    LOGITS = "logits"
    PROBABILITIES = "probabilities"

    @property
    def parts(self) -> list[str]:
        return self.value.split(",")

    @property
    def classifies(self) -> bool:
        return self.parts[0] != "mean"
