"""A journal's rows calibrate and test a model as a file's would, unless the model picked them."""

import shlex
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import demur
from demur.bundle.manifest_file import read_manifest
from demur.errors import DemurError
from demur.files.sources import open_source
from demur.holdout.missing_outcomes import due_span, find_bias
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.reviews import verdicts
from demur.people import SERVER
from demur_export.training.examples import read_examples
from support import labelled, panels, reporting, rules
from support import onnx_members as members
from support.commands import run, run_json
from support.journal import LocalJournal

FEATURES = labelled.FEATURES


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    return labelled.promised(tmp_path_factory.mktemp("certified") / "m", seed=0).parent


@pytest.fixture
def model(certified, tmp_path):
    return shutil.copytree(certified, tmp_path / "m")


@pytest.fixture
def journal(tmp_path):
    url = f"sqlite:///{tmp_path}/journal.db"
    with LocalJournal(url) as journal:
        journal.url = url
        yield journal


def ask(journal, frame, id, keys=(), features=FEATURES):
    """Returns each row's decision."""
    contexts = [row.dropna().to_dict() for _, row in frame[list(keys)].iterrows()] if keys else ()
    answers = journal.ask(frame[features].to_numpy(), contexts, id)
    return np.array([prediction.decision for prediction in answers.predictions])


def tell(journal, frame, id, chosen):
    given = [Outcome(id, frame.y.iloc[row], int(row)) for row in np.flatnonzero(chosen)]
    outcomes.record(journal.database, journal.version.model, given, SERVER)


def live(journal, frame, id, keys=(), features=FEATURES):
    ask(journal, frame, id, keys, features)
    journal.tell(id, frame.y)


def fitted(version):
    """All that calibration made, but for the name of its data."""
    manifest = read_manifest(version)
    calibration = manifest.calibration.model_dump(exclude={"data": {"name"}})
    return manifest.gate, manifest.promise, calibration


def test_repeats_count_once_and_the_result_is_that_of_a_file(model, journal, monkeypatch):
    rows = labelled.class_rows(1200, seed=5)
    journal.promote(model / "1")
    ask(journal, rows, "first")
    ask(journal, rows[:300], "asked again")
    journal.tell("first", rows.y[:900])
    other_order = ["c", "a", "b"]
    graphs = [members.linear(np.array([[0], [4 + step], [-2.0]]), [0]) for step in (0, 0.1)]
    members.bundle(graphs, model, "logits", features=other_order, classes="no,yes")
    journal.promote(model / "3")
    live(journal, rows, "to another version", features=other_order)
    members.bundle(graphs, model, "logits", features=["p", "q", "r"], classes="no,yes")
    journal.promote(model / "4")
    live(journal, labelled.class_rows(50, seed=6), "other features")

    result = run_json("evaluate", model / "2", "--journal", journal.url)
    monkeypatch.setenv("DEMUR_JOURNAL", journal.url)
    from_file = demur.evaluate(model / "2", rows, target="y")
    assert result["verdict"] == from_file["verdict"]
    assert "1,200 rows of the journal" in run("calibrate", model / "2")
    assert fitted(model / "5") == fitted(demur.calibrate(model / "2", rows, target="y"))
    with pytest.raises(DemurError, match="Leave them out"):
        demur.evaluate(model, rows, target="y", journal=journal.url)
    with pytest.raises(DemurError, match="was fitted to these rows"):
        demur.evaluate(model / "5", check=True)


def test_dates_choose_the_rows_in_either_database(model, postgres):
    url = postgres.new_database()
    with LocalJournal(url) as journal:
        journal.promote(model / "2")
        live(journal, labelled.class_rows(100, seed=5), "early")
        between = datetime.fromtimestamp(time.time(), UTC)
        live(journal, labelled.class_rows(150, seed=6), "late")
    assert "150 rows" in run("evaluate", model, "--journal", url, "--since", between.isoformat())
    assert "100 rows" in run("evaluate", model, "--journal", url, "--until", between)
    with pytest.raises(DemurError, match="from that period"):
        demur.calibrate(model, journal=url, until="2001-01-01")
    with pytest.raises(DemurError, match="Write it as 2024-01-31"):
        demur.calibrate(model, journal=url, since="last week")


def test_context_gives_the_days_the_sites_and_each_rows_own_cost(tmp_path, journal):
    model = rules.forecaster(tmp_path / "desk")
    rows = rules.days(150, seed=1).assign(site=np.tile(["east", "west"], 750), cost=np.nan)
    rows.loc[::3, "cost"] = 0.2
    rows.loc[7, "cost"] = -1
    journal.promote(model / "1")
    live(journal, rows, "all", keys=["date", "site", "cost"])
    options = {"edge": rules.COST, "time_column": "date", "by": "site"}
    as_a_file = rows.drop(7).fillna({"cost": rules.COST})
    expected = fitted(demur.calibrate(model / "1", as_a_file, target="y", **options))
    assert fitted(demur.calibrate(model / "1", journal=journal.url, **options)) == expected

    live(journal, rules.days(1, seed=2), "undated")
    assert fitted(demur.calibrate(model / "1", journal=journal.url, **options)) == expected
    live(journal, rules.days(20, seed=3), "too many undated")
    with pytest.raises(DemurError, match="row 0 of 'undated' has no 'date'"):
        demur.calibrate(model / "1", journal=journal.url, **options)


def test_patients_and_requests_count_together_though_nobody_named_them(tmp_path, journal):
    rows = labelled.number_rows(600, seed=3)
    journal.promote(labelled.regressor(tmp_path / "ward") / "1")
    live(journal, rows.assign(patient=[f"P{row % 200}" for row in range(600)]), "a", ["patient"])
    calibration = read_manifest(demur.calibrate(tmp_path / "ward", journal=journal.url)).calibration
    assert (calibration.group_columns, calibration.independent_rows) == (("patient",), 200)

    rows["y"] += np.random.default_rng(0).normal(size=60).repeat(10)
    journal.promote(labelled.regressor(tmp_path / "desk") / "1")
    for day, of_day in rows.groupby(rows.index // 10):
        live(journal, of_day, str(day))
    calibration = read_manifest(demur.calibrate(tmp_path / "desk", journal=journal.url)).calibration
    assert (calibration.time_column, calibration.independent_rows) == (None, 60)


def test_equal_rows_of_coarse_features_are_no_repeats(model, journal):
    rows = labelled.class_rows(400, seed=5)
    rows[FEATURES] = np.sign(rows[FEATURES])
    rows["y"] = np.where(rows.a > 0, "yes", "no")
    journal.promote(model / "2")
    live(journal, rows, "all")
    assert "400 rows" in run("evaluate", model, "--journal", journal.url)


@pytest.mark.parametrize("picked", ["trade", "human-review"])
def test_outcomes_that_the_model_picked_certify_nothing(model, journal, tmp_path, picked):
    rows = labelled.class_rows(1500, seed=5)
    journal.promote(model / "2")
    chosen = ask(journal, rows, "all") == picked
    tell(journal, rows, "all", chosen)
    with pytest.raises(DemurError, match=r"depends on what the model said: (100|0)% of the rows"):
        demur.calibrate(model, journal=journal.url)
    with pytest.raises(DemurError, match="own answers picked the rows"):
        demur.evaluate(model, journal=journal.url, check=True)
    for file, options in ((tmp_path / "some.parquet", ["--labelled"]), (tmp_path / "all.csv", [])):
        run("journal", "export", "m", "--out", file, *options, "--journal", journal.url)
        target = "label" if options else "outcome_label"
        with pytest.raises(DemurError, match="depends on what the model said"):
            demur.calibrate(model, file, target=target)
    assert not (model / "3").exists()

    tell(journal, rows, "all", ~chosen)
    assert demur.calibrate(model, journal=journal.url).name == "3"
    run(
        "journal",
        "export",
        "m",
        "--labelled",
        "--out",
        tmp_path / "fair.csv",
        "--journal",
        journal.url,
    )
    assert list(pd.read_csv(tmp_path / "fair.csv")) == [*FEATURES, "label", "time"]


def test_the_end_of_a_sorted_request_does_not_pass_for_late(model, journal):
    rows = labelled.class_rows(1000, seed=5)
    rows = rows.iloc[np.argsort(-rows[FEATURES] @ labelled.SIGNAL)]
    journal.promote(model / "2")
    ask(journal, rows, "ranked")
    journal.tell("ranked", rows.y[:300])
    with pytest.raises(DemurError, match="depends on what the model said"):
        demur.calibrate(model, journal=journal.url)


def test_a_biased_sample_does_not_condemn_a_sound_model(tmp_path, journal):
    version = rules.with_cuts(tmp_path / "ward")
    rows = rules.patients(2000, seed=4)
    journal.promote(version)
    answers = journal.ask(rows[FEATURES].to_numpy(), (), "all").predictions
    flagged = np.array([prediction.label == "yes" for prediction in answers])
    assert demur.evaluate(version, rows[flagged], target="y")["verdict"]["state"] == "broken"
    tell(journal, rows, "all", flagged)
    assert demur.evaluate(version, journal=journal.url)["verdict"]["state"] == "unclear"


def test_rows_whose_outcomes_are_still_coming_are_left_out(model, journal):
    journal.promote(model / "2")
    old, new = labelled.class_rows(800, seed=5), labelled.class_rows(400, seed=6)
    ask(journal, old, "old")
    held = ask(journal, new, "new") != "trade"
    time.sleep(0.2)
    journal.tell("old", old.y)
    tell(journal, new, "new", held)
    assert "on 800 rows" in run("evaluate", model, "--journal", journal.url)


@pytest.mark.parametrize("name", reporting.SOUND | reporting.BIASED)
def test_only_biased_outcomes_are_refused(name):
    way = (reporting.SOUND | reporting.BIASED)[name]
    refused = {reporting.is_refused(reporting.journal_of(way, 3000, seed)) for seed in range(5)}
    assert refused == {name in reporting.BIASED}


def test_a_small_subgroup_does_not_hide_behind_the_others():
    def way(rows):
        return rows.traded | (rows.patient % 40 > 0), 1

    rows = reporting.journal_of(way, 20_000, seed=0)
    rows = rows.take(due_span(rows))
    is_small = rows.groupings[1] % 40 == 0
    assert find_bias(rows) is None
    subgroups = {"small": np.flatnonzero(is_small), "large": np.flatnonzero(~is_small)}
    assert "in 'small'" in find_bias(rows, subgroups)


def test_verdicts_teach_and_never_test(model, journal, tmp_path):
    rows = labelled.class_rows(300, seed=5)
    journal.promote(model / "2")
    held = np.flatnonzero(ask(journal, rows, "all") == "human-review").tolist()
    given = [("override", "yes"), ("override", "no"), ("accept", None), ("reject", None)]
    with_outcome = held[len(given)]
    contrary = "no" if rows.y[with_outcome] == "yes" else "yes"
    for row, (verdict, value) in zip(held, [*given, ("override", contrary)], strict=False):
        resolution = verdicts.Resolution("all", verdict, row, value)
        verdicts.resolve(journal.database, "m", resolution, SERVER)
    tell(journal, rows, "all", ~rows.index.isin(held[: len(given)]))
    assert "296 rows" in run("evaluate", model, "--journal", journal.url)

    file = tmp_path / "taught.csv"
    run(
        "journal",
        "export",
        "m",
        "--labelled",
        "--verdicts",
        "--out",
        file,
        "--journal",
        journal.url,
    )
    table = pd.read_csv(file)
    is_verdict = table.demur_label_source == "verdict"
    accepted = "yes" if rows[FEATURES].iloc[held[2]] @ labelled.SIGNAL > 0 else "no"
    assert list(table.label[is_verdict]) == ["yes", "no", accepted]
    assert list(table.label[~is_verdict]) == list(rows.y.drop(held[: len(given)]))

    saved_again = tmp_path / "saved again.csv"
    respelled = table.assign(demur_label_source=table.demur_label_source.str.title())
    respelled = respelled.rename(columns={"demur_label_source": "Demur Label Source"})
    respelled.to_csv(saved_again, sep=";", decimal=",", encoding="utf-8-sig", index=False)
    for data in (file, saved_again, respelled):
        for command in (demur.calibrate, demur.evaluate):
            with pytest.raises(DemurError, match=r"3 row\(s\) .* marked as reviewers' verdicts"):
                command(model, data, target="label")

    with pytest.raises(DemurError, match="names reviewers' verdicts"):
        demur.calibrate(
            model, table.rename(columns={"label": "verdict_value"}), target="verdict_value"
        )
    with pytest.raises(DemurError, match="which are no outcomes"):
        run("journal", "outcomes", "m", file, "--journal", journal.url)

    examples = read_examples(open_source(saved_again), ["label"], [], task=None, time_column=None)
    assert (list(examples.schema.features), len(examples.data)) == (FEATURES, len(table))
    files = sorted((model / "1").glob("member_*.onnx"))
    options = {"head": "logits", "classes": "no,yes", "target": "label"}
    untimed = table.drop(columns="time")
    exported = demur.export.export(files, tmp_path / "exported", data=untimed, **options)
    assert list(read_manifest(exported).input_schema.features) == FEATURES
    with pytest.raises(DemurError, match="no model may learn from it"):
        demur.export.train(file, tmp_path / "t", target="label", features="a,demur_label_source")


def test_categories_and_gaps_come_back_as_they_were_sent(journal, tmp_path):
    model = shutil.copytree(
        Path(__file__).parents[1] / "bundle/samples/format-1/mixed", tmp_path / "mixed"
    )
    journal.promote(model / "2")
    answers = journal.ask(journal.ensemble.input.flat(journal.ensemble.sample_batch), (), "a")
    head = journal.version.head
    journal.tell("a", [getattr(prediction, head.answer) for prediction in answers.predictions])
    file = tmp_path / "rows.parquet"
    run("journal", "export", "mixed", "--labelled", "--out", file, "--journal", journal.url)
    from_file = demur.evaluate(model, file, target=head.targets)
    from_journal = demur.evaluate(model, journal=journal.url)
    assert from_journal["all_rows"] == from_file["all_rows"]


@pytest.mark.parametrize("make", [panels.by_day, rules.with_cuts, rules.with_edge])
def test_the_next_command_asks_new_members_for_the_promise_so_far(tmp_path, make):
    first = make(tmp_path / "m")
    before = read_manifest(first)
    members_of = sorted((tmp_path / "m/1").glob("member_*.onnx"))
    options = (
        ["--head", "logits", "--classes", "no,yes"] if before.classes else ["--head", "mean,logvar"]
    )
    printed = run("export", *members_of, *options, "--features", "a,b,c", "--out", tmp_path / "m")
    rows = {panels.by_day: panels.day_rows(400), rules.with_cuts: rules.patients(3000)}.get(
        make, rules.days(600)
    )
    file = labelled.saved(rows, tmp_path / "held.csv")
    command = printed.splitlines()[-1].replace("HELD_OUT", str(file)).replace("COL", "y")
    run(*shlex.split(command)[1:])
    after = read_manifest(tmp_path / "m/4")
    assert (after.bounds, after.time_column, after.rule_type) == (
        before.bounds,
        before.time_column,
        before.rule_type,
    )
