"""Members get each part of a row in the input that it was trained for, or export refuses."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import demur
from demur.errors import DemurError
from demur.export import export
from support import beside
from support.commands import run


def means(version, rows):
    return np.array([answer.mean for answer in demur.load(version).predict(rows).predictions])


def seeded(network, count=2):
    torch.manual_seed(0)
    return [network().eval() for _ in range(count)]


def mean_of(members, *tensors):
    with torch.no_grad():
        return torch.stack([member(*tensors) for member in members]).mean(dim=0).ravel().numpy()


def as_tensor(paths):
    levels = np.array([np.asarray(Image.open(path)) for path in paths], np.float32)
    return torch.tensor(levels / 255).permute(0, 3, 1, 2)


class Fusion(nn.Module):
    """No name says which input is the picture, and `bed` is an id."""

    def __init__(self):
        super().__init__()
        layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2), nn.Flatten()]
        self.backbone = nn.Sequential(*layers)
        self.beds = nn.Embedding(3, 2)
        self.head = nn.Sequential(nn.Linear(36, 40), nn.ReLU(), nn.Linear(40, 1))

    def forward(self, a, b, bed):
        return self.head(torch.cat([a.nan_to_num(), self.backbone(b), self.beds(bed)], dim=1))


class Flattening(nn.Module):
    """Runs whichever way round it is fed."""

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(3 * beside.SIZE**2 + 1, 1)

    def forward(self, a, b):
        return self.out(torch.cat([a.flatten(1), b.flatten(1)], dim=1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(2, 8, batch_first=True)
        self.out = nn.Linear(10, 1)

    def forward(self, steps, statics, lengths):
        packed = pack_padded_sequence(steps / 50, lengths, batch_first=True, enforce_sorted=False)
        return self.out(torch.cat([self.gru(packed)[1][0], statics.nan_to_num() / 50], dim=1))


def test_modules_get_the_picture_the_values_and_an_id_whatever_their_order(visits, tmp_path):
    rows = visits.assign(bed=np.arange(len(visits)) % 3)
    members = seeded(Fusion)
    options = {"head": "mean", "noise_variance": 1, "image": beside.SIZE}
    version = export(members, tmp_path / "m", data=rows, features="bed,crp,scan,age", **options)
    labs, beds = torch.tensor(rows[["crp", "age"]].to_numpy(np.float32)), torch.tensor(rows["bed"])
    wanted = mean_of(members, labs, as_tensor(rows["scan"]), beds)
    np.testing.assert_allclose(means(version, rows), wanted, atol=1e-5)

    model = demur.load(version)
    row = {"scan": rows["scan"][1], "age": 60, "crp": 10, "bed": 0}
    with pytest.raises(DemurError, match=r"'bed' is -1. Send a whole number from 0 to 2"):
        model.predict([row | {"bed": -1}])
    # The members' own features are those of the picture, which raw values would drown.
    upturned = Image.open(row["scan"]).resize((3, 3)).resize((12, 12), Image.Resampling.NEAREST)
    young, old = model.predict(
        [row | {"scan": upturned, "age": age} for age in (55, 65)], detail=True
    ).predictions
    assert young.signals["novelty"] == old.signals["novelty"]


def test_a_member_that_runs_both_ways_round_must_be_told_which(visits, tmp_path):
    members = seeded(Flattening)
    options = {"head": "mean", "noise_variance": 1, "image": beside.SIZE, "features": "age"}
    with pytest.raises(DemurError, match=r'Say which takes them.*input_shape="b=1"'):
        export(members, tmp_path / "m", data=visits, **options)
    version = export(members, tmp_path / "m", data=visits, input_shape="a=1", **options)
    ages = torch.tensor(visits[["age"]].to_numpy(np.float32))
    wanted = mean_of(members, ages, as_tensor(visits["scan"]))
    np.testing.assert_allclose(means(version, visits), wanted, atol=1e-5)


def test_a_packed_member_takes_a_mapping_of_steps_and_statics(tmp_path):
    steps, frame = beside.stays(60, 0)
    statics = frame[["age", "crp"]].to_numpy(copy=True)
    members, data = seeded(Recurrent), {"steps": steps, "statics": statics}
    options = {"head": "mean", "noise_variance": 1, "data": data}
    with pytest.raises(DemurError, match="lengths_input="):
        export(members, tmp_path / "m", **options)
    version = export(members, tmp_path / "m", lengths_input="lengths", **options)
    wanted = [
        mean_of(members, *map(torch.Tensor, (row[None], values[None])), torch.tensor([len(row)]))
        for row, values in zip(steps, statics, strict=True)
    ]
    np.testing.assert_allclose(means(version, data), np.ravel(wanted), atol=1e-5)


def test_graphs_get_scaled_values_categories_and_channels_last(visits, new_visits, tmp_path):
    members = beside.picture_members(tmp_path, channels_last=True)
    version = beside.picture_bundle(tmp_path, visits[["ward", "age", "y", "crp", "scan"]], members)
    np.testing.assert_allclose(means(version, new_visits), new_visits["exact"], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda rows: rows.assign(bed=1), {}, "takes 3 value.*'bed'. Name the right ones"),
        (lambda rows: rows.assign(other=rows["scan"]), {"features": "scan,other"}, "only one"),
        (lambda rows: rows[["scan", "y"]], {}, "no column left"),
        (lambda rows: None, {"noise_variance": 1}, "a table with a column of paths"),
        (lambda rows: rows, {"features": "age,y,ward"}, "'y' comes twice"),
        (lambda rows: rows, {"static_features": "age"}, "is for sequences"),
        (
            lambda rows: rows.rename(columns={"age": "crp", "crp": "age"}).fillna(10),
            {"features": "crp,age,ward", "feature_scaler": None},
            "far (better|worse)",
        ),
    ],
)
def test_values_that_do_not_fit_the_members_are_refused(visits, tmp_path, change, options, words):
    with pytest.raises(DemurError, match=words):
        beside.picture_bundle(tmp_path, change(visits), **options)


def test_values_in_the_wrong_order_are_found_out_by_the_targets(tmp_path):
    steps, frame = beside.stays(200, 0)
    frame[["age", "crp"]] = (frame[["age", "crp"]] - [60, 10]) / [15, 4]
    table = beside.long_table(steps, frame)[["stay", "hour", "crp", "pulse", "age", "temp", "y"]]
    with pytest.raises(DemurError, match="'crp' and 'age' exchanged"):
        beside.stay_bundle(tmp_path, table, feature_scaler=None)
    for options in ({"static_features": "age,crp"}, {"features": "age,pulse,temp,crp"}):
        version = beside.stay_bundle(tmp_path, table, feature_scaler=None, **options)
        np.testing.assert_allclose(means(version, table), frame["exact"], atol=1e-4)


def test_a_gap_in_the_values_that_a_layer_would_hide_is_refused(visits, tmp_path):
    members = beside.picture_members(tmp_path, fills_gaps=False)
    with pytest.raises(DemurError, match=r"gaps in 'crp'.*doesn't handle"):
        beside.picture_bundle(tmp_path, visits, members)
    members = beside.stay_members(tmp_path, fills_gaps=False)  # which do fill those of the steps
    with pytest.raises(DemurError, match=r"gaps in 'crp'.*doesn't handle"):
        beside.stay_bundle(tmp_path, beside.long_table(*beside.stays(30, 0)), members)


def test_a_scaler_is_divided_between_channels_and_values_by_name_and_never_by_guess(tmp_path):
    steps, frame = beside.stays(60, 0)
    table = beside.long_table([row * [1, 1.8] + [0, 32] for row in steps], frame)
    scaler = {
        "mean": {"age": 60, "temp": 32, "crp": 10},
        "scale": {"age": 15, "temp": 1.8, "crp": 4},
    }
    version = beside.stay_bundle(tmp_path, table, feature_scaler=scaler)
    np.testing.assert_allclose(means(version, table), frame["exact"], atol=1e-4)
    with pytest.raises(DemurError, match="Name those that it scales"):
        beside.stay_bundle(tmp_path, table, feature_scaler={"mean": [60, 10], "scale": [15, 4]})


def test_the_command_takes_a_long_table_with_a_constant_column_that_is_no_feature(tmp_path):
    steps, frame = beside.stays(60, 0)
    beside.long_table(steps, frame.assign(bed=3)).to_csv(tmp_path / "long.csv", index=False)
    command = [
        *("export", *beside.stay_members(tmp_path), "--head", "mean", "--noise-variance", 1),
        *("--data", tmp_path / "long.csv", "--out", tmp_path / "m", "--features", "pulse,temp"),
        *("--sequence-column", "stay", "--step-column", "hour"),
    ]
    with pytest.raises(DemurError, match=r"'age', 'crp', 'y', 'bed'. Name the right ones"):
        run(*command)
    run(*command, "--static-features", "age,crp")
    described = run("inspect", tmp_path / "m")
    assert all(name in described for name in ("pulse, temp", "age, crp", "may be null"))
