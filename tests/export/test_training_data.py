import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import demur
from demur.export import export
from export.reference import (
    GAUSSIAN,
    answers,
    assert_refused,
    assert_serves,
    ending,
    field,
    normal,
    seeded,
)
from support import torch_members as nets

X = normal(400, 4)
NAMES = ["pulse", "age", "temperature", "sodium"]
FRAME = pd.DataFrame(X, columns=NAMES).assign(y=normal(400, seed=1))


def manifest(version):
    return json.loads((version / "manifest.json").read_text())


def novelty(prediction):
    return [(r.decision, r.feature) for r in prediction.reasons if r.code == "novelty"]


def given_as(form, folder):
    path = folder / f"train.{form}"
    if form == "csv":
        FRAME.to_csv(path, index=False)
    elif form == "parquet":
        FRAME.to_parquet(path)
    elif form == "npz":
        np.savez(path, inputs=X, y=FRAME["y"])
        return {"data": path, "target": "y", "features": NAMES}
    elif form == "frame":
        return {"data": FRAME, "target": "y"}
    else:
        return {"data": X if form == "array" else torch.tensor(X), "features": NAMES}
    return {"data": path, "target": "y"}


@pytest.mark.parametrize("form", ["csv", "parquet", "npz", "frame", "array", "tensor"])
def test_data_gives_names_novelty_and_provisional_thresholds(form, tmp_path, out):
    members = seeded(nets.Mlp)
    version = export(members, out, head=GAUSSIAN, **given_as(form, tmp_path))

    assert_serves(out, members, X, rows=FRAME[NAMES[::-1]])
    assert manifest(version)["gate_source"] == "provisional"
    model = demur.load(out)
    decisions = field(model.predict(X), "decision")
    assert 0.65 < (decisions == "trade").mean() < 0.81
    assert set(decisions) == {"trade", "reduce", "human-review", "abstain"}
    assert novelty(model.predict([[0, 0, 98.6, 0]]).predictions[0]) == [("abstain", "temperature")]


@pytest.mark.parametrize("form", ["csv", "frame"])
def test_features_pick_and_order_the_columns(form, tmp_path, out):
    members = seeded(nets.Mlp)
    order = ["y", "sodium", "pulse", "age"]
    export(members, out, head=GAUSSIAN, data=given_as(form, tmp_path)["data"], features=order)
    assert_serves(out, members, FRAME[order].to_numpy(copy=True), rows=FRAME[order[::-1]])


def test_an_index_saved_by_pandas_is_no_feature(tmp_path, out):
    members = seeded(nets.Mlp)
    FRAME.sample(frac=1, random_state=0).to_parquet(tmp_path / "train.parquet")
    export(members, out, head=GAUSSIAN, data=tmp_path / "train.parquet", target="y")
    assert_serves(out, members, X, rows=FRAME[NAMES])


def test_a_given_gate_replaces_the_provisional_one(tmp_path, out):
    (tmp_path / "gate.toml").write_text("[disagreement]\nreduce = 0.2\n")
    members = seeded(nets.Mlp)
    export(members, out, head=GAUSSIAN, data=X, gate=tmp_path / "gate.toml")
    spread = answers(members, X)[:, 0, :, 0].std(axis=0)
    sizes = field(demur.load(out).predict(X), "size")
    np.testing.assert_allclose(sizes, np.minimum(1, (0.2 / spread) ** 2), rtol=1e-4)
    assert sizes.min() < 1


def test_without_data_or_gate_every_row_goes_to_a_person(out):
    export(seeded(nets.Mlp), out, head=GAUSSIAN, input_shape=4)
    (answer,) = demur.load(out).predict(X[:1]).predictions
    assert (answer.decision, answer.reasons[0].code) == ("human-review", "no-gate")


@pytest.mark.parametrize("error", [0, 2])
def test_noise_is_the_squared_error_less_the_disagreement(error, out):
    members = ending(lambda m, v, x: m, targets=2)
    means = answers(members, X)
    y = means.mean(axis=0) + error * normal(400, 2, seed=3) * [1, 3]
    data = FRAME[NAMES].assign(b=y[:, 1], a=y[:, 0])
    export(members, out, head="mean", data=data, target="a,b")
    excess = ((y - means.mean(axis=0)) ** 2).mean(axis=0) - means.var(axis=0).mean(axis=0)
    served = field(demur.load(out).predict(X[:1]), "aleatoric_variance")[0]
    np.testing.assert_allclose(served, np.maximum(excess, 0), rtol=1e-4)


LINE = np.linspace(-1, 1, 200)


class Slope(nn.Module):
    def __init__(self, slope):
        super().__init__()
        self.register_buffer("weight", torch.tensor([[slope, 0.0]]))

    def forward(self, x):
        return x @ self.weight


@pytest.mark.parametrize(
    "data", [LINE[:, None], LINE, pd.DataFrame({"x": LINE})], ids=["matrix", "vector", "frame"]
)
def test_members_that_agree_far_from_the_data_still_abstain(data, out):
    export([Slope(1), Slope(2)], out, head="logits", data=data)
    near, far = demur.load(out).predict([[0.5], [100]]).predictions
    assert far.mutual_information < 1e-12 and far.decision == "abstain"
    assert [reason.code for reason in far.reasons] == ["novelty"]
    assert not novelty(near)


def test_sequences_take_their_shape_from_the_data(tmp_path, out):
    members = seeded(nets.Lstm)
    x = normal(200, 5, 4)
    np.savez(tmp_path / "train.npz", x=x, y=x[:, 0, 0])
    export(members, out, head=GAUSSIAN, data=tmp_path / "train.npz", target="y", features=NAMES)
    assert_serves(out, members, x)
    x[0, 3, 1] = 500
    assert novelty(demur.load(out).predict(x[:1]).predictions[0]) == [("abstain", "age[3]")]


class SequenceAndSector(nets.Embedded):
    def forward(self, sector, x):
        return super().forward(x.mean(dim=1), sector)


@pytest.mark.parametrize(("features", "id_name"), [(NAMES, "sector"), (["ward", *NAMES], "ward")])
def test_a_sequence_beside_an_id_gets_names_for_its_last_axis(features, id_name, out):
    members = seeded(SequenceAndSector)
    x = normal(200, 5, 4)
    sector = np.arange(200) % 9
    export(members, out, head=GAUSSIAN, data={"x": x, "sector": sector}, features=features)
    rows = [{"x": row, "sector": code} for row, code in zip(x, sector, strict=True)]
    assert_serves(out, members, sector, x, rows=rows)
    x[0, 3, 1] = 500
    far, unseen = demur.load(out).predict([rows[0], rows[1] | {"sector": 9}]).predictions
    assert (novelty(far), novelty(unseen)) == ([("abstain", "age[3]")], [("abstain", id_name)])


def test_features_that_fit_no_last_axis_are_refused(out):
    data = {"x": normal(20, 5, 4), "sector": np.arange(20) % 9}
    words = "last axes hold 1 in 'sector', 4 in 'x'"
    assert_refused(words, seeded(SequenceAndSector), out, data=data, features="a,b,c")


def test_an_id_never_seen_in_training_abstains(out):
    members = seeded(nets.Embedded)
    sector = np.array([0, 1, 2, 4] * 100)
    export(members, out, head=GAUSSIAN, data={"sector": sector, "x": X})
    rows = [{"x": [0, 0, 0, 0], "sector": sector} for sector in (2, 3)]
    seen, unseen = demur.load(out).predict(rows).predictions
    assert (novelty(seen), novelty(unseen)) == ([], [("abstain", "sector")])


def test_whole_numbers_in_the_data_need_not_be_ids(out):
    members = seeded(nets.Mlp)
    export(members, out, head=GAUSSIAN, data=(3 * X).astype(int))
    assert_serves(out, members, X)


@pytest.mark.parametrize(("row", "words"), [(0, "ids are in range"), (7, "row 7: 'ward' is 10")])
def test_data_with_an_id_outside_the_table_is_refused(row, words, out):
    data = FRAME[NAMES].assign(ward=np.arange(400) % 10)
    data.loc[row, "ward"] = 10
    assert_refused(words, seeded(nets.IdInAColumn), out, data=data)


def test_a_column_never_goes_past_the_input_of_its_name(out):
    members = seeded(nets.Embedded)
    shapes = ["x=4", "sector=scalar"]
    data = FRAME[NAMES].abs().astype(int).assign(sector=np.arange(400) % 10)
    options = {"data": data[["sector", *NAMES]], "input_shape": shapes}
    assert_refused("'sodium' would go to the input 'sector'", members, out, **options)
    export(members, out, head=GAUSSIAN, features=[*NAMES, "sector"], **options)
    assert_serves(out, members, data[NAMES].to_numpy(float), np.arange(400) % 10, rows=data)


def test_a_variance_is_not_taken_for_a_second_target(out):
    members = ending(lambda m, v, x: torch.cat([m, v], dim=1))
    options = {"head": "mean", "noise_variance": 0, "data": FRAME, "target": "y"}
    assert_refused("predict 2 target.*`head=`", members, out, **options)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("no column named 'Y2'", {"data": "csv", "target": "Y2"}),
        ("'Y2'", {"data": FRAME[NAMES], "target": "Y2"}),
        ("`target=`", {"data": "csv"}),
        ("`target=`", {"data": FRAME}),
        ("'weight'", {"data": FRAME, "features": "pulse,age,sodium,weight"}),
        ("row 0: 'age' is missing", {"data": FRAME[NAMES].assign(age=np.nan)}),
        ("'age' .* not numbers", {"data": FRAME[NAMES].assign(age="old")}),
        ("'age' .*twice", {"data": FRAME[["age", *NAMES[1:]]]}),
        ("at least 5", {"data": X[:3]}),
        ("no rows", {"data": X[:0]}),
        ("no values", {"data": X[:, :0]}),
        ("array", {"data": iter(X)}),
        (r"\[4\], and the model takes \[5\]", {"data": X, "input_shape": 5}),
        ("absent.csv", {"data": "absent.csv"}),
    ],
)
def test_unfit_data_is_refused(words, options, tmp_path, out):
    if isinstance(options["data"], str) and options["data"] == "csv":
        options = options | {"data": given_as("csv", tmp_path)["data"]}
    assert_refused(words, seeded(nets.Mlp), out, **options)
