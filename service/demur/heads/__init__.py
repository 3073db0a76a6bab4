"""The heads: what the members' outputs mean. A new one is a file here, and a line below."""

from demur.heads.findings import FindingsHead
from demur.heads.gaussian import LogVarianceHead, MeanHead, StdHead, VarianceHead
from demur.heads.head import HeadType
from demur.heads.logits import LogitsHead
from demur.heads.probabilities import ProbabilitiesHead
from demur.heads.quantiles import QuantileHead
from demur.heads.student import StudentHead

HEADS: dict[str, HeadType] = {
    MeanHead.name: MeanHead,
    VarianceHead.name: VarianceHead,
    LogVarianceHead.name: LogVarianceHead,
    StdHead.name: StdHead,
    StudentHead.name: StudentHead,
    QuantileHead.name: QuantileHead,
    LogitsHead.name: LogitsHead,
    ProbabilitiesHead.name: ProbabilitiesHead,
    FindingsHead.name: FindingsHead,
}
