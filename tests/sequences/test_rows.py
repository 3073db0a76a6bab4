"""The forms of a live row, and how rows of unlike lengths reach the members."""

import numpy as np
import pandas as pd
import pytest

import demur
from demur.bundle import store
from demur.engine.choices import EngineOptions
from demur.errors import RowError
from demur.inputs import input_of
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.second_opinion import second_opinion
from support import stays
from support.stays import CHANNELS, as_json

STAYS = stays.stays(40, seed=1)
STAY = np.array([[80, 37.0, np.nan], [82, np.nan, 1.1]])


def chances_of(reply):
    return [prediction.mean["died"] for prediction in reply.predictions]


def kind_of(version):
    return input_of(store.read(version).manifest.input_schema)


def test_padded_rows_get_the_answers_that_each_would_alone(exported, model):
    assert chances_of(model.predict(STAYS)) == pytest.approx(stays.chances(STAYS), abs=1e-5)
    kind = kind_of(exported / "1")
    runs = kind.runs(kind.read([*STAYS, stays.usual_stay(1000)]))
    assert len(runs) < 6
    assert sum(run.tensors[0].size for run in runs) < 1.2 * (3000 + sum(map(np.size, STAYS)))


def test_members_that_would_read_padding_get_rows_of_one_length(tmp_path):
    version = stays.bundle(tmp_path / "m", stays.stays(60, seed=0), takes_lengths=False)
    reply = demur.load(version).predict(STAYS)
    assert chances_of(reply) == pytest.approx(stays.chances(STAYS), abs=1e-5)
    assert kind_of(version).channels == ("channel_0", "channel_1", "channel_2")


def test_every_form_of_a_row_gets_one_answer(model):
    by_name = [{"temp": 37, "pulse": 80}, {"pulse": 82, "temp": None, "creatinine": 1.1}]
    frame = pd.DataFrame(STAY, columns=CHANNELS).assign(stay=7, hour=[0, 5])
    forms = [
        STAY,
        STAY.astype(np.float32),
        np.ma.masked_equal(np.nan_to_num(STAY), 0),
        as_json(STAY),
        by_name,
        {"x": by_name},
        {"pulse": [80, 82], "temp": [37, None], "creatinine": [None, 1.1]},
        frame,
        frame.to_dict("records"),
    ]
    first, *others = model.predict(forms).predictions
    assert first.mean["died"] == pytest.approx(stays.chances([STAY])[0], abs=1e-5)
    assert others == [first] * len(others)
    assert model.predict(STAY[None]).predictions[0].mean == pytest.approx(first.mean)


BAD_ROWS = [
    ([], "empty sequence", "x"),
    ([80, 37, 1], "For a single sequence, send [sequence]", "x"),
    ([[80, 37, 1], [80, 37]], "step 1 has 2 values", "x"),
    ([[80, 37, 1], [80, "37", 1]], "'temp' at step 1 is '37'", "temp"),
    ([[80, 37, 1], [None, 37, 1]], "'pulse' at step 1 is missing", "pulse"),
    ([[80, float("inf"), 1]], "'temp' at step 0 is not finite", "temp"),
    ([[80, 1e39, 1]], "too large for float32", "temp"),
    ([{"pulse": 80, "tmep": 37}], "unknown key 'tmep'", "tmep"),
    ([{"pulse": 80, "hour": 2}, {"pulse": 81, "hour": 1}], "'hour' must rise", "hour"),
    ([{"pulse": 80, "stay": 1}, {"pulse": 81, "stay": 2}], "differ in 'stay'", "stay"),
    ({"pulse": [80, 81], "temp": [37]}, "channels differ in length", "x"),
    ("[[80, 37, 1]]", "Send a list of steps", "x"),
    ([[80, 37, 1]] * 1025, "1,025 step(s), and the model takes from 1 to 1,024", "x"),
]


def test_a_bad_row_is_named_and_harms_no_other(model):
    (good,) = model.predict([STAY]).predictions
    for row, problem, feature in BAD_ROWS:
        with pytest.raises(RowError) as refusal:
            model.predict([STAY, row])
        assert problem in str(refusal.value)
        assert (refusal.value.row, refusal.value.feature) == (1, feature)
    rows = [row for row, _, _ in BAD_ROWS]
    *bad, last = model.predict([*rows, STAY], on_bad_row="abstain").predictions
    assert last == good
    assert [(answer.decision, answer.reasons[0].feature) for answer in bad] == [
        ("abstain", feature) for _, _, feature in BAD_ROWS
    ]


def test_only_equal_sequences_are_the_same_row(exported):
    kind = kind_of(exported / "1")
    first, narrow, reversed_ = kind.identities(kind.read([STAY, STAY.astype("f4"), STAY[::-1]]))
    assert np.array_equal(first, narrow)
    assert not np.array_equal(first, reversed_)


def test_a_shadow_may_take_the_channels_in_another_order(exported):
    live = kind_of(exported / "1")
    steps = live.settings.model_copy(update={"channels": CHANNELS[::-1]})
    shadow = input_of(live.schema.model_copy(update={"steps": steps}))
    batch = live.read([STAY])
    assert shadow.takes_batches_of(live)
    for converted in (shadow.from_other_version(batch, live), shadow.from_cells(live.cells(batch))):
        assert np.array_equal(shadow.sequences(converted)[0], STAY[:, ::-1], equal_nan=True)
        assert shadow.cells(converted) == live.cells(batch)


def test_a_shadow_refuses_a_stored_row_that_it_cannot_read(exported):
    shadow = Ensemble(exported / "1", EngineOptions())
    cells = [*shadow.input.cells(shadow.input.read([STAY])), ['{"unknown": [1]}']]
    answers = second_opinion(shadow, shadow.input.from_cells(cells))
    assert [answer.has_reason("invalid-row") for answer in answers] == [False, True]
