"""The ICU stays of 2012, and networks for them in plain PyTorch, which know nothing of Demur."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

TARGET = "in_hospital_death"
FACTS = ["age", "is_medical", "after_heart_surgery"]  # known on admission
HOURS = 48
MEMBERS = 5

_PARTS = {"train": slice(0, 2000), "held": slice(2000, 3000), "test": slice(3000, None)}
_WIDTH = 32
_BATCH = 64


@dataclass(frozen=True)
class Stays:
    """Some stays, as a table with a line for each, and a long one with a line for each hour."""

    facts: pd.DataFrame  # by stay
    hours: pd.DataFrame

    @property
    def channels(self) -> list[str]:
        return [name for name in self.hours if name not in ("stay", "hour")]

    def arrays(self) -> list[np.ndarray]:
        """Returns each stay as (steps, channels), in the order of `facts`."""
        values = self.hours[self.channels].to_numpy(np.float32)
        places = self.hours.groupby("stay").indices
        return [values[places[stay]] for stay in self.facts.index]

    def tensors(self) -> list[Tensor]:
        return list(map(torch.tensor, self.arrays()))

    def admission(self) -> Tensor:
        """Returns the `FACTS` of each stay."""
        return torch.tensor(self.facts[FACTS].to_numpy(np.float32))

    def only(self, facts: pd.DataFrame) -> "Stays":
        """Returns the stays of some lines of `facts`."""
        return Stays(facts, self.hours[self.hours.stay.isin(facts.index)])

    def long_table(self, facts: Sequence[str] = ()) -> pd.DataFrame:
        """Returns the hours in the order of the stays, with the target and `facts` on each line."""
        beside = self.facts[[*facts, TARGET]].reset_index()
        return beside.merge(self.hours, on="stay")[[*self.hours, *facts, TARGET]]

    def cut(self, random: np.random.Generator) -> "Stays":
        """Ends each stay at a random hour. One that has no line before then keeps its first."""
        ends = pd.Series(random.integers(1, HOURS + 1, len(self.facts)), self.facts.index)
        is_first = ~self.hours.stay.duplicated()
        is_in_time = self.hours.hour < self.hours.stay.map(ends)
        return Stays(self.facts, self.hours[is_first | is_in_time])


def read_stays(data: Path) -> Stays:
    """Reads the stays that have measurements, in the order of their ids."""
    folder = data / "clinical/icu_2012"
    hours = pd.read_parquet(folder / "measurements.parquet").sort_values(["stay", "hour"])
    facts = pd.read_csv(folder / "stays.csv", index_col="stay").sort_index()
    facts["is_medical"] = (facts.icu_type == "medical").astype(int)
    facts["after_heart_surgery"] = (facts.icu_type == "cardiac_surgery_recovery").astype(int)
    return Stays(facts[facts.index.isin(hours.stay)], hours)


def split(stays: Stays, *, cut: bool = True) -> dict[str, Stays]:
    """Shuffles the stays into the parts `train`, `held` and `test`."""
    if cut:
        stays = stays.cut(np.random.default_rng(1))
    shuffled = stays.facts.iloc[np.random.default_rng(0).permutation(len(stays.facts))]
    return {name: stays.only(shuffled[part]) for name, part in _PARTS.items()}


class Scaled(nn.Module):
    """Scales each channel, puts 0 in each gap, and adds a flag for each value that was measured."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        scaled = torch.nan_to_num((x - self.mean) / self.std).clamp(-5, 5)
        return torch.cat([scaled, (~x.isnan()).float()], dim=-1)


class Recurrent(nn.Module):
    """A GRU over packed sequences."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scaled = Scaled(channels)
        self.gru = nn.GRU(2 * channels, _WIDTH, batch_first=True)
        self.out = nn.Sequential(nn.Dropout(0.2), nn.Linear(_WIDTH, 2))

    def last_state(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.scaled(x), lengths, True, enforce_sorted=False)
        _, last = self.gru(packed)
        return last[-1]

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.out(self.last_state(x, lengths))

    @staticmethod
    def told(lengths: Tensor, steps: int) -> Tensor:
        """Returns what the network takes beside padded steps."""
        return lengths


class RecurrentWithFacts(Recurrent):
    """The same, which also takes the `FACTS`."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.of_facts = nn.Linear(len(FACTS), 2)

    def forward(self, x: Tensor, lengths: Tensor, facts: Tensor) -> Tensor:
        centred = torch.cat([(facts[:, :1] - 65) / 10, 2 * facts[:, 1:]], dim=1)
        return self.out(self.last_state(x, lengths)) + self.of_facts(centred)


class Convolutional(nn.Module):
    """Two convolutions and a mean. Its mask is 1.0 for a real step."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scaled = Scaled(channels)
        self.first = nn.Conv1d(2 * channels, _WIDTH, 3, padding=1)
        self.second = nn.Conv1d(_WIDTH, _WIDTH, 3, padding=1)
        self.out = nn.Sequential(nn.Dropout(0.2), nn.Linear(_WIDTH, 2))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        real = mask[:, None]
        hidden = self.first(self.scaled(x).transpose(1, 2) * real).relu() * real
        hidden = self.second(hidden).relu() * real
        return self.out(hidden.sum(dim=2) / real.sum(dim=2))

    @staticmethod
    def told(lengths: Tensor, steps: int) -> Tensor:
        return (torch.arange(steps) < lengths[:, None]).float()


class Attention(nn.Module):
    """A Transformer with learnt positions. Its mask is True for padding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scaled = Scaled(channels)
        self.embedding = nn.Linear(2 * channels, _WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(HOURS, _WIDTH))
        layer = nn.TransformerEncoderLayer(_WIDTH, 2, 2 * _WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.out = nn.Linear(_WIDTH, 2)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        hidden = self.embedding(self.scaled(x)) + self.positions[: x.shape[1]]
        hidden = self.encoder(hidden, src_key_padding_mask=mask)
        real = (~mask)[:, :, None].float()
        return self.out((hidden * real).sum(dim=1) / real.sum(dim=1))

    @staticmethod
    def told(lengths: Tensor, steps: int) -> Tensor:
        return torch.arange(steps) >= lengths[:, None]


Network = Recurrent | Convolutional | Attention
EPOCHS = {Recurrent: 25, RecurrentWithFacts: 25, Convolutional: 8, Attention: 8}


def logits(network: Network, stays: list[Tensor], admission: Tensor) -> Tensor:
    """Runs a network on some stays, padded to the longest."""
    steps = pad_sequence(stays, batch_first=True)
    lengths = torch.tensor([len(stay) for stay in stays])
    beside = [admission] if isinstance(network, RecurrentWithFacts) else []
    return network(steps, network.told(lengths, steps.shape[1]), *beside)


def trained(kind: type[Network], whole_stays: Stays, seed: int) -> Network:
    """Trains a network on stays that are cut afresh in every epoch."""
    torch.manual_seed(seed)
    stays, admission = whole_stays.tensors(), whole_stays.admission()
    died = torch.tensor(whole_stays.facts[TARGET].to_numpy())
    network = kind(len(whole_stays.channels))
    steps = torch.cat(stays).numpy()
    network.scaled.mean.copy_(torch.tensor(np.nanmean(steps, axis=0)))
    network.scaled.std.copy_(torch.tensor(np.nanstd(steps, axis=0)))
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.05)
    for _ in range(EPOCHS[kind]):
        for rows in torch.randperm(len(stays)).split(_BATCH):
            ends = torch.randint(1, HOURS + 1, rows.shape)
            cut = [stays[row][:end] for row, end in zip(rows, ends, strict=True)]
            loss = nn.functional.cross_entropy(logits(network, cut, admission[rows]), died[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return network.eval()


def ensemble(kind: type[Network], whole_stays: Stays, cache: Path) -> list[Network]:
    """Returns the members, and trains those whose weights aren't in `cache` yet."""
    members = []
    for seed in range(MEMBERS):
        file = cache / f"{kind.__name__.lower()}_{seed}.pt"
        if not file.exists():
            torch.save(trained(kind, whole_stays, seed).state_dict(), file)
        network = kind(len(whole_stays.channels))
        network.load_state_dict(torch.load(file))
        members.append(network.eval())
    return members
