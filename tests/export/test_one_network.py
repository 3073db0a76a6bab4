"""MC dropout and test-time augmentation."""

import logging

import numpy as np
import pytest
import torch
from torch import nn

import demur
from demur.errors import DemurError
from demur.export import export
from support.commands import run

ROWS = np.random.default_rng(0).normal(size=(50, 6, 6))


def answers(model, rows):
    """(members, rows)"""
    predictions = demur.load(model).predict(rows, detail=True).predictions
    return np.array(
        [[member["mean"] for member in prediction.members] for prediction in predictions]
    ).T


def exported(tmp_path, network, rows=ROWS, **options):
    return export(network, tmp_path / "m", head="mean", noise_variance=0.5, data=rows, **options)


def eager(network, rows):
    return network.eval()(torch.tensor(rows.copy(), dtype=torch.float32)).detach().numpy()[:, 0]


@pytest.fixture(autouse=True)
def seeded(caplog):
    caplog.set_level(logging.INFO)
    torch.manual_seed(0)


def test_masks_are_fixed_and_batchnorm_stays_in_eval_mode(tmp_path, caplog):
    network = nn.Sequential(
        nn.Flatten(), nn.Linear(36, 64), nn.BatchNorm1d(64), nn.Dropout(0.3), nn.Linear(64, 1)
    )
    model = exported(tmp_path, network, method="mc-dropout", count=40, seed=1)
    members = answers(model, ROWS)
    assert "covered: 3 (p=0.3)" in caplog.text
    assert members.std(axis=0).min() > 0.01
    np.testing.assert_allclose(answers(model, ROWS[7:8])[:, 0], members[:, 7], atol=1e-5)
    np.testing.assert_allclose(members.mean(axis=0), eager(network, ROWS), atol=0.15)
    first, again, other = (
        answers(exported(tmp_path, network, method="mc-dropout", count=3, seed=seed), ROWS)
        for seed in (1, 1, 2)
    )
    assert (again == first).all()
    assert (other != first).any()


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, 2, batch_first=True, dropout=0.2)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.out = nn.Linear(8, 1)

    def forward(self, x):
        hidden = self.block(self.lstm(x)[0])[:, -1]
        return self.out(nn.functional.dropout(hidden, 0.1, self.training))


def test_hidden_and_functional_sites_are_covered_or_named(tmp_path, caplog):
    rows = ROWS[:, :3]  # torch's exporter unrolls each step, for each member
    model = exported(tmp_path, Sequence(), rows, method="mc-dropout", count=2)
    covered, missed = (
        record.getMessage() for record in caplog.records if "Dropout sites" in record.msg
    )
    for site in ("lstm.between_layers", "block.dropout1", "forward"):
        assert site in covered
    assert "block.self_attn" in missed
    assert answers(model, rows).std(axis=0).min() > 0


def test_views_are_the_network_on_flipped_and_shifted_rows(tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(36, 1))
    flipped = answers(exported(tmp_path, network, method="tta", augment="flip"), ROWS)
    expected = [eager(network, rows) for rows in (ROWS, ROWS[..., ::-1])]
    np.testing.assert_allclose(flipped, expected, atol=1e-5)
    shifted = answers(exported(tmp_path, network, method="tta", augment="shift", count=9), ROWS)
    padded = np.pad(ROWS, ((0, 0), (1, 1), (1, 1)), "edge")
    moves = [eager(network, padded[:, y : y + 6, x : x + 6]) for y in range(3) for x in range(3)]
    np.testing.assert_allclose(np.sort(shifted, axis=0), np.sort(moves, axis=0), atol=1e-5)


def test_the_command_takes_noise_and_the_users_function(tmp_path):
    code = tmp_path / "net.py"
    code.write_text(
        "import torch\n"
        "def network(): return torch.nn.Linear(3, 1)\n"
        "def gain(x, random): return x * random.uniform(0.8, 1.2)\n"
    )
    torch.save(nn.Linear(3, 1).state_dict(), tmp_path / "w.pt")
    arguments = ["--model", f"{code}:network", "--head", "mean", "--noise-variance", 1]
    arguments += ["--input-shape", 3, "--method", "tta", "--members", 6, "--out", tmp_path / "m"]
    for augment in ("noise:0.1", f"{code}:gain"):
        assert "6 (tta)" in run("export", tmp_path / "w.pt", *arguments, "--augment", augment)
        assert len(set(answers(tmp_path / "m", [[1, 2, 3]])[:, 0])) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mc-dropout"}, "has no dropout"),
        ({"method": "tta"}, "needs `augment=`"),
        ({"method": "tta", "augment": "flip"}, "Flips are for images"),
        ({"method": "tta", "augment": lambda x, _: x + torch.randn_like(x)}, "different answers"),
        ({}, "For one network"),
    ],
)
def test_what_would_give_no_honest_spread_is_refused(tmp_path, options, message):
    with pytest.raises(DemurError, match=message):
        exported(tmp_path, nn.Linear(6, 1), ROWS[:, 0], **options)
