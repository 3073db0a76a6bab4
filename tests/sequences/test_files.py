"""Long tables as people save them, and the other forms in which data holds sequences."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import demur
from demur.bundle import store
from demur.errors import DataError
from demur.files.sequences import LongForm
from demur.files.sources import open_rows
from support import onnx_members, stays
from support.commands import run

STAYS = stays.stays(30, seed=4)
TABLE = stays.long_table(STAYS)
CHANCES = pd.Series(stays.chances(STAYS), TABLE.stay.unique())


@pytest.fixture
def predict(exported, tmp_path):
    def of_table(table, *options):
        table.to_csv(path := tmp_path / "stays.csv", index=False)
        return pd.read_csv(io.StringIO(run("predict", exported, path, *options)))

    return of_table


def assert_right(answers, id_column="stay"):
    chances = answers.set_index(id_column).sort_index().filter(like="died").iloc[:, 0]
    assert list(chances.index) == list(CHANCES.index)
    assert chances.to_numpy() == pytest.approx(CHANCES.to_numpy(), abs=1e-5)


def test_lines_in_any_order_give_a_line_for_each_stay_with_its_id(predict, model):
    shuffled = TABLE.sample(frac=1, random_state=0)
    assert_right(predict(shuffled))
    assert_right(model.predict_frame(shuffled))
    assert_right(
        model.predict_frame(pa.Table.from_pandas(shuffled, preserve_index=False)).to_pandas()
    )
    first_seen = CHANCES[shuffled.stay.unique()].to_numpy()
    answered = [prediction.mean["died"] for prediction in model.predict(shuffled).predictions]
    assert answered == pytest.approx(first_seen, abs=1e-5)


def test_steps_are_put_in_order_as_numbers_or_as_times(exported, tmp_path):
    schema = store.read(exported / "1").manifest.input_schema
    lines = ["bed,n,at,pulse", "a,10,13/02/2024 09:00,3", "a,2,31/01/2024 10:00,1"]
    (path := tmp_path / "t.csv").write_text("\n".join([*lines, "a,9.5,01/02/2024 08:00,2"]))
    for step_column in ("n", "at"):
        source = open_rows(path, schema, long_form=LongForm("bed", step_column))
        (steps,) = source.sequences(["pulse"])
        assert steps.ravel().tolist() == [1, 2, 3]


def test_other_columns_may_be_named(predict):
    renamed = TABLE.rename(columns={"stay": "visit", "hour": "minute"})
    assert_right(predict(renamed, "--sequence-column", "visit", "--step-column", "minute"), "visit")
    with pytest.raises(DataError, match=r"no column named 'stay', 'hour'.*--sequence-column"):
        predict(renamed)


def test_a_repeated_step_refuses_the_file_or_only_its_stay(predict):
    repeated = pd.concat([TABLE, TABLE[TABLE.stay == 103].head(1)])
    with pytest.raises(DataError, match="stay '103' has two lines whose 'hour' is '0'"):
        predict(repeated)
    answers = predict(repeated, "--on-bad-row", "abstain").set_index("stay")
    assert list(answers.index[answers.reasons == "invalid-row (hour)"]) == [103]


def test_a_stay_with_no_step_or_two_values_abstains_alone(predict):
    table = TABLE.assign(hour=TABLE.hour.where(TABLE.index != 1), bed="a", note=TABLE.index)
    table = pd.concat([table, table[table.stay == 103].head(1).assign(hour=999, bed="b")])
    answers = predict(table, "--on-bad-row", "abstain", "--keep", "bed").set_index("stay")
    bad = answers.reasons[answers.reasons.str.startswith("invalid-row", na=False)]
    assert bad.to_dict() == {100: "invalid-row (hour)", 103: "invalid-row (bed)"}
    with pytest.raises(DataError, match="in 'note', which must have one value"):
        predict(table, "--on-bad-row", "abstain", "--keep", "note")


def test_ids_of_mixed_types_come_back_as_text(model):
    mixed = TABLE.assign(stay=TABLE.stay.astype(object).where(TABLE.stay != 100, "A7"))
    assert list(model.predict_frame(mixed).stay[:2]) == ["A7", "101"]


def test_a_fault_is_named_by_its_line_or_its_stay(predict):
    for column, problem in (
        ("stay", "line 3 has no 'stay'"),
        ("hour", "line 3 has no 'hour'"),
        ("pulse", "stay '100': 'pulse' at step 1 is missing"),
    ):
        with pytest.raises(DataError, match=problem):
            predict(TABLE.assign(**{column: TABLE[column].where(TABLE.index != 1)}))


def test_every_form_of_labelled_data_gives_the_same_figures(exported, tmp_path):
    labels = stays.outcomes(STAYS)
    padded = np.zeros((len(STAYS), stays.LONGEST, 3))
    for row, stay in zip(padded, STAYS, strict=True):
        row[: len(stay)] = stay
    np.savez(tmp_path / "t.npz", x=padded, lengths=list(map(len, STAYS)), outcome=labels)
    given_once = TABLE.assign(outcome=TABLE.outcome.where(TABLE.hour == 0))
    given_once.loc[1, "outcome"] = labels[0].upper()
    given_once.to_csv(tmp_path / "t.csv", na_rep="NA")
    forms = [TABLE, tmp_path / "t.csv", {"x": STAYS, "outcome": labels}, tmp_path / "t.npz"]
    first, *others = (demur.evaluate(exported, data, target="outcome") for data in forms)
    chance_of_truth = np.where(labels == "died", CHANCES, 1 - CHANCES)
    assert first["ensemble"]["nll"] == pytest.approx(-np.log(chance_of_truth).mean(), abs=1e-4)
    assert [other["ensemble"] for other in others] == [first["ensemble"]] * len(others)
    with pytest.raises(DataError, match=r"look like padding. Add an array 'lengths'"):
        demur.evaluate(exported, {"x": padded, "outcome": labels}, target="outcome")
    with pytest.raises(DataError, match="30 sequences, and 29 rows beside"):
        demur.evaluate(exported, {"x": STAYS, "outcome": labels[1:]}, target="outcome")


def test_a_stay_with_two_outcomes_is_refused(exported):
    both = TABLE.assign(outcome=np.where(TABLE.index == 0, "died", "lived"))
    with pytest.raises(DataError, match="stay '100' has both 'died' and 'lived' in 'outcome'"):
        demur.evaluate(exported, both, target="outcome")


def test_training_stays_are_recognised_in_a_file_with_fewer_decimals(copied):
    training = stays.long_table(stays.stays(600, seed=0))
    training["pulse"] = training.pulse.round(1)
    with pytest.raises(demur.DemurError, match="exported or trained"):
        demur.calibrate(copied, training, target="outcome")


def test_drift_names_the_channel(exported):
    usual, warmer = (stays.long_table(stays.stays(300, seed)) for seed in (5, 6))
    warmer["temp"] += 0.8
    found = demur.evaluate(exported, usual, target="outcome", shifted=warmer)["shifted"]
    moved = [
        (move["input"], move["direction"]) for move in found["drift"]["moved"] if move["input"]
    ]
    assert moved == [("temp", "higher")]


def test_a_model_of_tables_refuses_the_columns_of_a_long_one(tmp_path):
    version = onnx_members.bundle(onnx_members.mlps(1, 2, members=2), tmp_path / "m", "logits")
    with pytest.raises(DataError, match="exported for rows of one size"):
        demur.evaluate(version, TABLE, target="outcome", sequence_column="stay", step_column="hour")


def test_export_names_an_empty_stay_and_arrays_that_lie_on_their_side(tmp_path):
    with pytest.raises(DataError, match="data row 2: it is an empty sequence"):
        stays.bundle(tmp_path / "m", [*STAYS[:2], np.empty((0, 3))])
    with pytest.raises(DataError, match="Transpose each"):
        stays.bundle(tmp_path / "m", [stay.T for stay in STAYS])


def test_a_stay_has_the_time_of_its_last_step_and_one_value_of_its_context(copied):
    table = stays.long_table(stays.stays(400, seed=8))
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(2 * table.stay, "D")
    table["hour"] = admitted + pd.to_timedelta(table.hour, "h")
    table["ward"] = np.where(table.stay % 2, "east", "west")
    version = demur.calibrate(copied, table, target="outcome", time_column="hour", by="ward")
    model = demur.load(version)
    subgroups = model.metadata()["calibration"]["subgroups"]
    assert sorted(subgroup["name"] for subgroup in subgroups) == ["east", "west"]
    few = table[table.stay < 110]
    decisions = [prediction.decision for prediction in model.predict(few).predictions]
    assert "trade" in decisions
    assert list(model.predict_frame(few).decision) == decisions
    assert "trade" not in set(model.predict_frame(few.assign(ward="north")).decision)


def test_the_models_time_may_move_within_a_stay_of_any_file(copied):
    def dated(count, seed):
        table = stays.long_table(stays.stays(count, seed))
        hours = pd.to_timedelta(48 * table.stay + table.hour, "h")
        return table.assign(charted=pd.Timestamp("2024-01-01") + hours)

    version = demur.calibrate(copied, dated(300, 8), target="outcome", time_column="charted")
    found = demur.evaluate(
        version, dated(60, 9), target="outcome", time_column="stay", shifted=dated(40, 10)
    )
    assert found["shifted"]["rows"] == 40


def test_a_retrained_version_keeps_the_columns_of_its_feed(copied):
    training = stays.stays(100, seed=4)
    as_exported = {"stay": "demur_sequence", "hour": "demur_step"}
    table = stays.long_table(training).rename(columns=as_exported)
    retrained = demur.load(stays.bundle(copied, table, target="outcome"))
    assert retrained.predict([[{"stay": 7, "hour": 0, "pulse": 80, "temp": 37}]]).predictions
    assert len(retrained.predict_frame(stays.long_table(training).drop(columns="outcome"))) == 100


def test_arrays_inherit_the_channels_names_and_a_new_order_needs_consent(copied):
    training = stays.stays(100, seed=4)
    assert demur.load(stays.bundle(copied, training)).predict([[{"pulse": 80, "temp": 37}]])
    run("promote", copied / "2")
    exchanged = stays.bundle(copied, training, features="temp,pulse,creatinine")
    with pytest.raises(demur.DemurError, match="would get wrong answers"):
        run("promote", exchanged)
    assert "is promoted" in run("promote", exchanged, "--reordered")


def test_calibration_leaves_out_the_stays_that_a_server_would_refuse(copied, caplog):
    held_out = [*stays.stays(300, seed=2), stays.usual_stay(2000)]
    version = demur.calibrate(copied, {"x": held_out, "y": stays.outcomes(held_out)}, target="y")
    assert "1 row(s) have fewer or more steps than the model takes" in caplog.text
    assert demur.load(version).metadata()["calibration"]["data"]["rows"] == 300
