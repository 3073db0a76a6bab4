"""Members of sequences are served, in any batch, as they answer each sequence alone."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch

import demur
from demur.bundle import store
from demur.export import export
from export import step_members
from export.reference import GAUSSIAN, assert_moments, assert_refused, normal, seeded
from export.step_members import (
    CHANNELS,
    POSITIONS,
    Attention,
    LastRealStep,
    LastState,
    LeakyAttention,
    Looping,
    MaskedMean,
    Packed,
    Pooled,
    StateAndSum,
)
from support.commands import run


def sequences(lengths, gaps=False):
    rows = [normal(length, CHANNELS, seed=seed) for seed, length in enumerate(lengths)]
    if gaps:
        for row in rows:
            row[::3, 1:] = np.nan
    return rows


WHOLE = sequences(np.arange(60) % 10 + 3)
WITH_GAPS = sequences(np.arange(60) % 12 + 1, gaps=True)
ASKED = [7, 3, 20, 4, 7, 13, 5]  # lengths, of which two are beyond those of training


def alone(member, row):
    """Runs a member on one sequence, as its author would."""
    x = torch.tensor(row, dtype=torch.float32)[None]
    if isinstance(member, Packed | LastRealStep):
        return member(x, torch.tensor([len(row)]))
    if isinstance(member, MaskedMean):
        return member(x.transpose(1, 2), torch.ones(1, len(row)))
    if isinstance(member, Attention | LeakyAttention):
        return member(x, torch.zeros(1, len(row), dtype=torch.bool))
    return member(x)


def assert_serves(bundle, members, rows, scaled=lambda row: row):
    """Returns the bundle's settings for sequences."""
    with torch.no_grad():
        expected = np.array([[alone(member, scaled(row)) for row in rows] for member in members])
    means, variances = expected[:, :, 0, 0], expected[:, :, 1, 0]
    model = demur.load(bundle, provider="cpu")
    assert_moments(model.predict(rows), means, variances)
    assert_moments(model.predict(rows[:1]), means[:, :1], variances[:, :1])
    return model.metadata()["schema"]["steps"]


def as_onnx(members, folder, example, steps_axis=True):
    files = [folder / f"{index}.onnx" for index in range(len(members))]
    axes = {"x": {0: "rows", 1: "steps"} if steps_axis else {0: "rows"}}
    for member, file in zip(members, files, strict=True):
        with pytest.warns():  # that this exporter is the older one
            torch.onnx.export(
                member, example, file, input_names=["x"], dynamic_axes=axes, dynamo=False
            )
    return files


def test_members_that_each_take_padding_in_their_own_way_are_served_together(out):
    members = [seeded(build, 1)[0] for build in (Packed, Attention, MaskedMean)]
    options = {"mask_input": "mask", "lengths_input": "lengths"}
    export(members, out, head=GAUSSIAN, data=WITH_GAPS, **options)
    steps = assert_serves(out, members, sequences([*ASKED, 1], gaps=True))
    assert (steps["padded"], steps["fewest"], steps["most"]) == (True, 1, POSITIONS)
    assert list(steps["gaps"]) == ["channel_1", "channel_2"]

    model = demur.load(out, provider="cpu")
    assert store.read(out / "1").manifest.likeness.members == (0, 1)
    together = model.predict(WITH_GAPS[:12], detail=True).predictions
    for row, prediction in zip(WITH_GAPS, together, strict=False):
        (single,) = model.predict([row], detail=True).predictions
        assert single.signals["novelty"] == pytest.approx(prediction.signals["novelty"], abs=1e-3)


def test_the_command_takes_state_dicts_a_long_table_and_a_scaler_by_channel(tmp_path, out):
    members = seeded(LastState)
    files = [tmp_path / f"{index}.pt" for index in range(2)]
    for member, file in zip(members, files, strict=True):
        torch.save(member.state_dict(), file)
    mean, scale = np.array([80.0, 0.0, -4.0]), np.array([16.0, 1.0, 0.5])
    (tmp_path / "scaler.json").write_text(
        '{"mean": {"a": 80, "c": -4}, "std": {"a": 16, "c": 0.5}}'
    )
    with torch.no_grad():
        truth = [torch.normal(*alone(members[0], row)).item() for row in WHOLE]
    stays = [
        pd.DataFrame(row * scale + mean, columns=[*"abc"]).assign(
            stay=stay, hour=range(len(row)), y=y
        )
        for stay, (row, y) in enumerate(zip(WHOLE, truth, strict=True))
    ]
    pd.concat(stays).sample(frac=1, random_state=0).to_csv(tmp_path / "stays.csv", index=False)
    run(
        *("export", *files, "--model", f"{step_members.__file__}:LastState", "--head", GAUSSIAN),
        *("--data", tmp_path / "stays.csv", "--target", "y", "--out", out),
        *("--sequence-column", "stay", "--step-column", "hour"),
        *("--feature-scaler", tmp_path / "scaler.json"),
    )
    raw = [row * scale + mean for row in sequences([*ASKED, 1, 100])]
    steps = assert_serves(out, members, raw, lambda row: (row - mean) / scale)
    assert (steps["padded"], list(steps["channels"])) == (False, ["a", "b", "c"])


def test_a_member_whose_mask_leaks_gets_no_padding(out, caplog):
    caplog.set_level(logging.INFO)
    members = [*seeded(LastRealStep, 1), *seeded(lambda: MaskedMean(kernel=5, padding=2), 1)]
    tensors = list(map(torch.tensor, WHOLE[:20]))
    export(members, out, head=GAUSSIAN, data=tensors, mask_input="mask", lengths_input="lengths")
    assert not assert_serves(out, members, sequences(ASKED))["padded"]
    assert "Padding would change the answers of member 1 (MaskedMean)," in caplog.text


def test_a_mask_that_no_trial_can_read_must_be_explained(out):
    members = seeded(LeakyAttention)
    options = {"data": WHOLE[:20], "mask_input": "mask"}
    assert_refused("mask_marks=", members, out, **options)
    export(members, out, head=GAUSSIAN, mask_marks="padding", **options)
    assert_serves(out, members, sequences(ASKED))


def test_a_trial_of_the_mask_outweighs_what_the_user_says_of_it(out):
    members = seeded(MaskedMean)
    export(members, out, head=GAUSSIAN, data=WHOLE[:20], mask_input="mask", mask_marks="padding")
    assert assert_serves(out, members, sequences(ASKED))["padded"]


def test_onnx_files_need_a_free_axis_and_keep_their_kernels_limit(tmp_path, out):
    members = seeded(Pooled)
    example = (torch.zeros(2, 6, CHANNELS),)
    frozen = as_onnx(members, tmp_path, example, steps_axis=False)
    assert_refused("has its steps frozen", frozen, out, data=WHOLE)
    export(as_onnx(members, tmp_path, example), out, head=GAUSSIAN, data={"x": WHOLE[:20]})
    assert assert_serves(out, members, sequences(ASKED))["fewest"] == 3


def test_an_onnx_lstm_that_hides_gaps_is_refused(tmp_path, out):
    files = as_onnx(seeded(LastState), tmp_path, (torch.zeros(2, 6, CHANNELS),))
    assert_refused("has gaps .* doesn't handle such gaps", files, out, data=WITH_GAPS)


class Branching(LastState):
    def forward(self, x):
        return super().forward(x[:, :500] if x.shape[1] > 500 else x)


def test_a_branch_on_the_length_is_refused_though_no_training_row_takes_it(out):
    assert_refused("row of 1024 step.*only some lengths", seeded(Branching), out, data=WHOLE)


def test_a_graph_that_traced_one_length_is_refused(tmp_path, out):
    files = as_onnx(seeded(Looping), tmp_path, (torch.zeros(2, 6, CHANNELS),))
    assert_refused("can't take a sequence of 3 step", files, out, data=WHOLE)


def test_a_loop_over_the_steps_is_served_once_it_is_scripted(out):
    members = seeded(Looping)
    with pytest.warns(DeprecationWarning):
        scripted = list(map(torch.jit.script, members))
    export(scripted, out, head=GAUSSIAN, data=WHOLE[:20])
    assert_serves(out, members, sequences(ASKED))


def test_dropout_masks_hold_for_any_length(out):
    export(seeded(Pooled, 1), out, head=GAUSSIAN, data=WHOLE[:20], method="mc-dropout", count=2)
    step = normal(1, CHANNELS)
    short, long = demur.load(out).predict([step.repeat(3, 0), step.repeat(30, 0)]).predictions
    assert short.epistemic_variance > 1e-4
    assert long.epistemic_variance == pytest.approx(short.epistemic_variance, rel=1e-3)


def test_arrays_of_one_length_keep_their_one_shape(out):
    export(seeded(Pooled), out, head=GAUSSIAN, data=sequences([6] * 20))
    with pytest.raises(demur.DemurError, match=r"shape \[6, 3\]"):
        demur.load(out).predict(sequences([7]))


def test_arrays_of_one_length_may_have_gaps_though_members_take_only_that_length(out):
    members = seeded(lambda: Pooled(lambda x: x.nan_to_num() + torch.arange(6.0)[:, None]))
    rows = sequences([6] * 20, gaps=True)
    export(members, out, head=GAUSSIAN, data=np.array(rows))
    steps = assert_serves(out, members, rows[:3])
    assert steps["fewest"] == steps["most"] == 6


class FirstChannel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(1 + 0.01 * torch.randn(()))

    def forward(self, x):
        mean = self.gain * x[:, -1, :1].nan_to_num()
        return mean, 0.01 + 0 * mean


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (lambda row: row[:, [1, 0, 2]], "with 'channel_0' and 'channel_1' exchanged|one place"),
        (lambda row: row * 0.2 + 0.5, "with the features standardised"),
    ],
)
def test_channels_that_are_not_those_of_training_show_in_the_targets(given, words, out):
    rows = sequences(np.arange(200) % 12 + 1, gaps=True)
    truth = [row[-1, 0] for row in rows] + 0.1 * normal(200, seed=999)
    data = {"x": list(map(given, rows)), "y": truth}
    assert_refused(words, seeded(FirstChannel), out, data=data, target="y")


def pairs(x):
    return x.reshape(x.shape[0], -1, 2, CHANNELS).mean(dim=2)


def looked_up(x):
    return torch.arange(12.0)[x.long()]


class EachStep(LastState):
    def forward(self, x):
        return self.answer(self.lstm(x)[0])


@pytest.mark.parametrize(
    ("build", "options", "words"),
    [
        (LastState, {"data": WITH_GAPS}, "NaN when 'channel_1' is missing.*nan_to_num"),
        (Packed, {}, "takes 'lengths' beside 'x'. Name .*lengths_input="),
        (Packed, {"mask_input": "mask"}, "'mask', and the members take 'x', 'lengths'"),
        (Packed, {"lengths_input": "lengths", "data": None}, "need `data=`"),
        (Packed, {"mask_marks": "real"}, "name the mask in `mask_input=`"),
        (Attention, {"mask_input": "mask", "data": sequences(range(5, 25))}, "of 24 step.*Cut"),
        (LastState, {"data": [row[:, :2] for row in WHOLE]}, "given sequences of 'channel_0'"),
        (LastState, {"input_shape": "5,3"}, "leave out `input_shape=`"),
        (LastState, {"features": "a,b,a"}, "'a' comes twice"),
        (LastState, {"data": sequences([4, 5, 0, 6, 7, 8])}, "row 2.* empty sequence"),
        (StateAndSum, {"mask_input": "mask", "lengths_input": "lengths"}, "either way round"),
        (EachStep, {}, "more values for a longer sequence"),
        (lambda: Pooled(pairs), {"data": sequences(range(6, 26, 2))}, "but not 7. It must take"),
        (lambda: Pooled(looked_up), {}, "'channel_0' is out of range.*Clamp"),
        (
            lambda: Pooled(lambda x: x - 1e9).double(),
            {"data": [row + 1e9 for row in WHOLE]},
            "rounded to the float32",
        ),
    ],
)
def test_what_would_be_served_wrongly_is_refused(build, options, words, out):
    assert_refused(words, seeded(build), out, **{"data": WHOLE} | options)


def test_noise_for_one_length_is_refused(out):
    options = {"data": WHOLE, "method": "tta", "augment": "noise"}
    assert_refused("these vary in length", seeded(Pooled, 1), out, **options)
