"""The heads: what the members' outputs mean. A new one is a file here, and a line below."""

from typing import Any

from demur.heads.classes import LogitsHead, ProbabilitiesHead
from demur.heads.findings import FindingsHead
from demur.heads.gaussian import LogVarianceHead, MeanHead, StdHead, VarianceHead
from demur.heads.head import Head
from demur.heads.student import StudentHead

HEADS: dict[str, type[Head[Any]]] = {
    MeanHead.name: MeanHead,
    VarianceHead.name: VarianceHead,
    LogVarianceHead.name: LogVarianceHead,
    StdHead.name: StdHead,
    StudentHead.name: StudentHead,
    LogitsHead.name: LogitsHead,
    ProbabilitiesHead.name: ProbabilitiesHead,
    FindingsHead.name: FindingsHead,
}
