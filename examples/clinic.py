"""Trains the `clinic` demo: benign or malignant, from ten measurements of cell nuclei.

It shows the tool, and is no medical advice. Run: python examples/clinic.py MODELS_DIRECTORY
The data is Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, as
scikit-learn ships it.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer
from torch import Tensor, nn

from demur.export import export
from finishing import calibrate, promote, write_requests

TARGET = "diagnosis"
CLASSES = ["benign", "malignant"]
WARD = """--positive malignant --sensitivity 0.95 --specificity 0.95
    --word trade=act --word 'reduce=act with care' --word 'human-review=ask a clinician'
    --word 'abstain=no answer'
    --intended-use 'To show Demur. It is not for the care of patients.'"""


def cases() -> pd.DataFrame:
    """Shuffled. Only the ten means are kept, so that a request is short enough to read."""
    data = load_breast_cancer(as_frame=True)
    rows = data.data.filter(regex="^mean ").rename(columns=lambda name: name[5:].replace(" ", "_"))
    return rows.assign(**{TARGET: data.target_names[data.target]}).sample(frac=1, random_state=0)


class Member(nn.Module):
    """Scaling lives inside, so that callers send raw values."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", inputs.mean(dim=0))
        self.register_buffer("scale", inputs.std(dim=0))
        self.layers = nn.Sequential(nn.Linear(inputs.shape[1], 32), nn.ReLU(), nn.Linear(32, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers((x - self.centre) / self.scale)


def train(inputs: Tensor, labels: Tensor, seed: int) -> Member:
    torch.manual_seed(seed)
    member = Member(inputs)
    optimiser = torch.optim.AdamW(member.parameters(), lr=3e-3, weight_decay=0.05)
    for _ in range(40):
        for batch in torch.randperm(len(inputs)).split(32):
            loss = nn.functional.cross_entropy(member(inputs[batch]), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return member


def main(models: Path) -> None:
    rows = cases()
    training = rows.iloc[:200]
    held_out = rows.iloc[200:420]
    unseen = rows.iloc[420:]
    inputs = torch.tensor(training.drop(columns=TARGET).to_numpy(), dtype=torch.float32)
    labels = torch.tensor([CLASSES.index(name) for name in training[TARGET]])
    members = [train(inputs, labels, seed) for seed in range(5)]
    export(members, models / "clinic", head="logits", data=training, target=TARGET, classes=CLASSES)
    calibrate(models / "clinic", held_out, f"--target {TARGET} --max-error 0.1")
    calibrate(models / "clinic", held_out, f"--target {TARGET} --drop promise {WARD}")
    promote(models / "clinic", "The cuts bound the misses, which matter more than the error rate.")
    for name, part in (("train", training), ("calibrate", held_out), ("test", unseen)):
        part.to_csv(models / "clinic" / f"{name}.csv", index=False)
    about = [f"case {number}, in truth {truth}" for number, truth in unseen[TARGET].items()]
    write_requests(models / "clinic", unseen.drop(columns=TARGET), about)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
