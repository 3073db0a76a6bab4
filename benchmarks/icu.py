"""ICU stays of any length, with gaps. Run: python -m benchmarks.icu DATA [--time]"""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from benchmarks import harness, icu_members, learning
from benchmarks.icu_members import (
    FACTS,
    TARGET,
    Attention,
    Convolutional,
    Network,
    Recurrent,
    RecurrentWithFacts,
    Stays,
)
from sklearn.metrics import roc_auc_score

import demur
from demur.engine.cores import available_cores
from demur.export import export

SENSITIVITY = 0.85

_ROUNDS = 5
_TIMED_STAYS = 256
_SMALL_BATCH = 7
_ENSEMBLES = {
    "GRU": (Recurrent, {"lengths_input": "lengths"}),
    "GRU, with age and type of unit": (RecurrentWithFacts, {"lengths_input": "lengths"}),
    "Convolutions": (Convolutional, {"mask_input": "mask"}),
    "Transformer": (Attention, {"mask_input": "mask"}),
}
# What each slip is called, its channel, and the factor and offset that make it.
SLIPS = [
    ("Temperature in Fahrenheit", "temp", 1.8, 32),
    ("Creatinine in µmol/L", "creatinine", 88.4, 0),
    ("Inspired oxygen in percent", "fio2", 100, 0),
    ("Platelets per µL", "platelets", 1000, 0),
    ("Heart rate times ten", "heart_rate", 10, 0),
    ("Arterial systolic pressure in kPa", "sys_bp_arterial", 0.133, 0),
    ("Lactate in mg/dL", "lactate", 9, 0),
    ("Urea in mmol/L", "bun", 0.357, 0),
]


@dataclass(frozen=True)
class Served:
    """Trained members beside their bundle."""

    members: list[Network]
    version: Path

    @classmethod
    def exported(cls, members: list[Network], train: Stays, out: Path, **told: str) -> "Served":
        served = cls(members, out)
        version = export(
            members,
            out,
            head="logits",
            data=served.table(train),
            target=TARGET,
            sequence_column="stay",
            step_column="hour",
            **told,
        )
        return replace(served, version=version)

    @property
    def facts(self) -> list[str]:
        return FACTS if isinstance(self.members[0], RecurrentWithFacts) else []

    def table(self, stays: Stays) -> pd.DataFrame:
        return stays.long_table(self.facts)

    def rows(self, stays: Stays) -> list[object]:
        """Returns the stays as a caller sends them."""
        if not self.facts:
            return list(stays.arrays())
        pairs = zip(stays.arrays(), stays.facts[self.facts].to_dict("records"), strict=True)
        return [{"x": steps, **facts} for steps, facts in pairs]

    def calibrated(self, held: Stays) -> Path:
        table = self.table(held)
        return demur.calibrate(
            self.version, table, target=TARGET, positive=1, sensitivity=SENSITIVITY
        )

    @torch.inference_mode()
    def in_pytorch(
        self, stays: list[torch.Tensor], admission: torch.Tensor, size: int
    ) -> np.ndarray:
        """Returns the members' mean chance of death, from batches of `size` stays."""
        chances = []
        for start in range(0, len(stays), size):
            batch = stays[start : start + size], admission[start : start + size]
            logits = torch.stack([icu_members.logits(member, *batch) for member in self.members])
            chances.append(logits.softmax(dim=2)[:, :, 1].mean(dim=0))
        return torch.cat(chances).numpy()


def chances(model: demur.Model, rows: list[object], size: int | None = None) -> np.ndarray:
    """Returns each row's chance of death, from requests of `size` rows."""
    size = size or len(rows)
    replies = (model.predict(rows[start : start + size]) for start in range(0, len(rows), size))
    return np.array([row.mean["1"] for reply in replies for row in reply.predictions])


def are_held(model: demur.Model, rows: list[object]) -> np.ndarray:
    """Marks the rows that go to a person or abstain."""
    predictions = model.predict(rows).predictions
    return np.array([row.decision in ("human-review", "abstain") for row in predictions])


def parity(served: Served, test: Stays) -> list[str]:
    """Gives the largest difference in a probability from the members on each stay alone."""
    model, rows = demur.load(served.version, provider="cpu"), served.rows(test)
    expected = served.in_pytorch(test.tensors(), test.admission(), size=1)
    sizes = (1, _SMALL_BATCH, len(rows))
    return [f"{abs(chances(model, rows, size) - expected).max():.0e}" for size in sizes]


def aurocs(served: Served, cut: Stays, whole: Stays) -> list[str]:
    """Scores the stays that have a SAPS-I, as they were cut and whole."""
    model = demur.load(served.version, provider="cpu")
    scored = [stays.only(stays.facts[stays.facts.saps_i >= 0]) for stays in (cut, whole)]
    return [
        f"{roc_auc_score(stays.facts[TARGET], chances(model, served.rows(stays))):.3f}"
        for stays in scored
    ]


def operating_point(served: Served, version: Path, test: Stays) -> tuple[float, float]:
    """Gives the sensitivity and the specificity of the labels."""
    predictions = demur.load(version, provider="cpu").predict(served.rows(test)).predictions
    flagged = np.array([row.label == "1" for row in predictions])
    died = test.facts[TARGET].to_numpy() == 1
    return flagged[died].mean(), (~flagged[~died]).mean()


def reshuffled(served: Served, held: Stays, test: Stays, shuffles: int) -> str:
    """Deals the stays that weren't trained on afresh, and calibrates on each deal."""
    both = Stays(pd.concat([held.facts, test.facts]), pd.concat([held.hours, test.hours]))
    found = []
    for seed in range(shuffles):
        facts = both.facts.sample(frac=1, random_state=seed)
        version = served.calibrated(both.only(facts[: len(held.facts)]))
        found.append(operating_point(served, version, both.only(facts[len(held.facts) :]))[0])
    reached = sum(sensitivity >= SENSITIVITY for sensitivity in found)
    return f"{harness.spread(found, '.1%')}, and {SENSITIVITY:.0%} or more in {reached}"


def slipped(test: Stays, channel: str, factor: float, offset: float, once: bool) -> Stays:
    """Changes a channel's unit in the stays that have it: throughout, or in one measured hour."""
    hours = test.hours.copy()
    lines = hours[hours[channel].notna()]
    if once:
        lines = lines.groupby("stay").sample(1, random_state=0)
    hours.loc[lines.index, channel] = lines[channel] * factor + offset
    return Stays(test.facts, hours).only(test.facts[test.facts.index.isin(lines.stay)])


def slips(served: Served, version: Path, test: Stays) -> str:
    model = demur.load(version, provider="cpu")
    lines = []
    for name, *slip in SLIPS:
        held = [are_held(model, served.rows(slipped(test, *slip, once))) for once in (False, True)]
        lines.append([name, len(held[0]), *(f"{marks.mean():.1%}" for marks in held)])
    clean = are_held(model, served.rows(test))
    lines.append(["None", len(clean), f"{clean.mean():.1%}", ""])
    return harness.table(["Slip", "Stays", "Held: throughout", "Held: in one hour"], lines)


def speed(served: Served, test: Stays) -> list[str]:
    """Gives how many times as fast as PyTorch a request of mixed lengths is answered."""
    model = demur.load(served.version, provider="cpu")
    stays = test.only(test.facts[:_TIMED_STAYS])
    rows, tensors, admission = served.rows(stays), stays.tensors(), stays.admission()
    work = {
        "loop": lambda: served.in_pytorch(tensors, admission, size=1),
        "padded": lambda: served.in_pytorch(tensors, admission, size=len(rows)),
        "demur": lambda: model.predict(rows),
    }
    rounds = [harness.interleaved(work, seconds=1, turn=0.25) for _ in range(_ROUNDS)]
    return [
        harness.spread([seconds[rival] / seconds["demur"] for seconds in rounds], ".1f")
        for rival in ("loop", "padded")
    ]


def report_quality(
    ensembles: dict[str, Served], cut: dict[str, Stays], whole_test: Stays, shuffles: int
) -> None:
    held, test = cut["held"], cut["test"]
    header = ["Members", "One at a time", f"{_SMALL_BATCH} at a time", "All at once"]
    lines = [[name, *parity(served, test)] for name, served in ensembles.items()]
    print(harness.table(header, lines), end="\n\n", flush=True)

    versions = {name: served.calibrated(held) for name, served in ensembles.items()}
    lines = [
        [
            name,
            *aurocs(served, test, whole_test),
            *(f"{share:.1%}" for share in operating_point(served, versions[name], test)),
        ]
        for name, served in ensembles.items()
    ]
    scored = test.facts[test.facts.saps_i >= 0]
    lines.append(["SAPS-I", "", f"{roc_auc_score(scored[TARGET], scored.saps_i):.3f}", "", ""])
    header = ["Members", "AUROC: cut", "AUROC: whole", "Sensitivity", "Specificity"]
    print(harness.table(header, lines), end="\n\n")
    print(f"Stays: {len(test.facts)}, with a SAPS-I: {len(scored)}.", end=" ")
    print(f"Deaths: {test.facts[TARGET].sum()}.", end="\n\n", flush=True)
    print(slips(ensembles["GRU"], versions["GRU"], test), end="\n\n", flush=True)
    if shuffles:
        sensitivities = reshuffled(ensembles["GRU"], held, test, shuffles)
        print(f"The GRU's sensitivity in {shuffles} further deals: {sensitivities}.")


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the trained members")
    parser.add_argument("--shuffles", type=int, default=20)
    parser.add_argument("--time", action="store_true", help="measure speed, and nothing else")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(available_cores() if options.time else 1)
    stays = icu_members.read_stays(options.data)
    cut, whole = icu_members.split(stays), icu_members.split(stays, cut=False)
    with tempfile.TemporaryDirectory() as scratch:
        ensembles = {}
        for name, (kind, told) in _ENSEMBLES.items():
            members = icu_members.ensemble(kind, whole["train"], options.cache or Path(scratch))
            out = Path(scratch, kind.__name__)
            ensembles[name] = Served.exported(members, cut["train"], out, **told)
        if options.time:
            header = ["Times as fast as", "A loop over the stays", "One padded batch"]
            lines = [[name, *speed(served, cut["test"])] for name, served in ensembles.items()]
            print(harness.table(header, lines))
        else:
            report_quality(ensembles, cut, whole["test"], options.shuffles)


if __name__ == "__main__":
    main()
