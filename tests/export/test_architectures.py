import numpy as np
import pytest
import torch
from torch import nn

import demur
from demur.export import export
from export.reference import GAUSSIAN, assert_refused, assert_serves, ending, normal, seeded
from support import torch_members as nets


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (nets.Mlp, (4,)),
        (nets.BatchNormMlp, (4,)),
        (nets.Conv1d, (5, 4)),
        (nets.Conv2d, (1, 6, 6)),
        (nets.Lstm, (5, 4)),
        (nets.Gru, (5, 4)),
        (nets.Transformer, (5, 4)),
    ],
)
def test_members_left_in_train_mode_are_served_as_in_eval(build, shape, out):
    members = [member.train() for member in seeded(build)]
    export(members, out, head=GAUSSIAN, input_shape=shape)
    assert_serves(out, members, normal(11, *shape))


def test_architectures_mix(out):
    members = [seeded(build)[0] for build in (nets.Conv1d, nets.Lstm, nets.Transformer)]
    export(members, out, head=GAUSSIAN, input_shape="5,4")
    assert_serves(out, members, normal(11, 5, 4))


@pytest.mark.parametrize("build", [nets.Conv1d, nets.Gru])
def test_float64_members_are_served_though_the_runtime_lacks_their_kernels(build, out):
    members = [member.double() for member in seeded(build)]
    export(members, out, head=GAUSSIAN, input_shape="5,4")
    assert_serves(out, members, normal(11, 5, 4))


def test_data_parallel_is_unwrapped(out):
    members = seeded(nets.Mlp)
    export(nn.ModuleList(map(nn.DataParallel, members)), out, head=GAUSSIAN, input_shape=4)
    assert_serves(out, members, normal(5, 4))


def test_a_write_through_a_view_is_kept(out):
    def end(mean, variance, x):
        both = torch.cat([mean, variance], dim=1)
        both[:, 0].mul_(3)
        return both[:, :1], both[:, 1:]

    members = ending(end)
    export(members, out, head=GAUSSIAN, input_shape=4)
    assert_serves(out, members, normal(5, 4))


def test_a_len_that_no_answer_depends_on_is_allowed(out):
    def end(mean, variance, x):
        rows = len(x)
        assert x.shape[-1] == 4
        return mean.view(rows, -1) if x.ndim == 3 else mean, variance

    members = ending(end)
    export(members, out, head=GAUSSIAN, input_shape=4)
    assert_serves(out, members, normal(11, 4))


class Difference(nets.Mlp):
    def forward(self, bid, ask):
        return super().forward(bid - 2 * ask)


class Reordered(nets.Mlp):
    def forward(self, ask, bid):
        return super().forward(bid - 2 * ask)


def test_inputs_are_matched_by_name_whatever_their_order(out):
    members = seeded(Difference)
    given = [members[0], seeded(Reordered)[1]]
    export(given, out, head=GAUSSIAN, input_shape=["ask=4", "bid=4"])
    bid, ask = normal(2, 6, 4)
    assert_serves(
        out, members, bid, ask, rows=[{"ask": a, "bid": b} for a, b in zip(ask, bid, strict=True)]
    )


def test_members_with_different_inputs_are_refused(out):
    members = [seeded(nets.Mlp)[0], seeded(Difference)[1]]
    assert_refused("same inputs", members, out, input_shape=4)


def assert_id_refused(model, rows, feature, high):
    with pytest.raises(demur.DemurError, match=f"from 0 to {high}") as refusal:
        model.predict(rows)
    assert (refusal.value.status, refusal.value.row, refusal.value.feature) == (422, 1, feature)


def test_an_id_input_takes_its_whole_table_and_nothing_else(out):
    members = seeded(nets.Embedded)
    export(members, out, head=GAUSSIAN, input_shape=["x=4", "sector=scalar"])
    x = normal(10, 4)
    rows = [{"x": row, "sector": sector} for sector, row in enumerate(x)]
    assert_serves(out, members, x, np.arange(10), rows=rows)
    for wrong in (-1, 10, 2**40, 1.5):
        assert_id_refused(demur.load(out), [rows[0], rows[0] | {"sector": wrong}], "sector", 9)


def test_an_id_cast_from_a_float_column_is_found_and_checked(out):
    members = seeded(nets.IdInAColumn)
    export(members, out, head=GAUSSIAN, features="a,b,c,d,ward")
    rows = np.column_stack([normal(10, 4), np.arange(10)])
    assert_serves(out, members, rows)
    for wrong in (-1, 10, 1.5):
        assert_id_refused(demur.load(out), [rows[0], [0, 0, 0, 0, wrong]], "ward", 9)


def test_tokens_are_checked_at_every_position(out):
    members = seeded(nets.Tokens)
    export(members, out, head=GAUSSIAN, input_shape=5)
    assert_serves(out, members, np.arange(20).reshape(4, 5))
    for position, wrong in enumerate((-1, 20, -20, 99, -1)):
        rows = np.zeros((2, 5), int)
        rows[1, position] = wrong
        assert_id_refused(demur.load(out), rows, f"tokens[{position}]", 19)


def test_ids_end_with_the_smallest_table(out):
    members = seeded(nets.Tokens)
    members[1].embedding = nn.Embedding(7, 4)
    export(members, out, head=GAUSSIAN, input_shape=2)
    assert_id_refused(demur.load(out), [[0, 6], [7, 0]], "tokens[0]", 6)


class FromOne(nets.Embedded):
    """Months and wards are often numbered from 1."""

    def forward(self, x):
        return super().forward(x[:, :4], x[:, 4].long() - 1)


def test_ids_that_count_from_one_refuse_zero(out):
    members = seeded(FromOne)
    data = np.column_stack([normal(40, 4), np.arange(40) % 10 + 1])
    export(members, out, head=GAUSSIAN, data=data)
    assert_serves(out, members, data)
    with pytest.raises(demur.DemurError, match="from 1 to 10"):
        demur.load(out).predict([[0, 0, 0, 0, 0]])


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.long() // 2,
        lambda x: x // 2,
        lambda x: 7 // x.floor().add(0.5),
        lambda x: x % 3,
        lambda x: x.long() >> 1,
    ],
    ids=["whole", "float", "reversed", "remainder", "shift"],
)
def test_division_rounds_down_though_the_data_had_no_negative_values(step, out):
    members = ending(lambda m, v, x: (m + step(x[:, :1]), v))
    export(members, out, head=GAUSSIAN, data=abs(5 * normal(50, 4)))
    assert_serves(out, members, 5 * normal(50, 4))


class Packed(nets.Lstm):
    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        return self.head(self.recurrent(packed)[1][0][-1])


def test_packed_sequences_end_at_their_own_lengths(out):
    members = seeded(Packed)
    x = normal(30, 5, 4)
    lengths = np.arange(30) % 5 + 1
    export(members, out, head=GAUSSIAN, data={"x": x, "lengths": lengths})
    rows = [{"x": row, "lengths": length} for row, length in zip(x, lengths, strict=True)]
    assert_serves(out, members, x, lengths, rows=rows)
    for wrong in (0, 6):
        with pytest.raises(demur.DemurError, match=r"'lengths' .* from 1 to 5"):
            demur.load(out).predict([rows[0] | {"lengths": wrong}])
