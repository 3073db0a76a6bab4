"""Who answers a row of a compressed version, and what calibration then certifies."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

import demur
from demur.bundle import store
from demur.bundle.manifest import STUDENT_FILE
from demur.core.maths.certify import Rate, p_values
from demur.core.maths.grouped import Groups
from demur.core.replies import ACTED_ON
from support import commands, labelled, rules, students
from support import onnx_members as members
from support.labelled import FEATURES, class_rows, number_rows


def at_sites(count, seed):
    rows = class_rows(count, seed)
    return rows.assign(site=np.resize(["north", "south"], count))


def findings(out):
    ideal = np.array([[2.0, 0], [-1, 1], [0, 2]])
    random = np.random.default_rng(0)
    graphs = [members.linear(ideal + random.normal(0, 0.1, (3, 2)), [0, 0]) for _ in range(4)]
    data = members.normal_rows(500, 3, seed=99)
    members.bundle(graphs, out, "multi-label", data=data, features=FEATURES, classes="y,z")


def finding_rows(count, seed):
    rows = members.normal_rows(count, 3, seed)
    logits = rows @ [[2.0, 0], [-1, 1], [0, 2]]
    present = logits > np.random.default_rng([seed, 1]).logistic(size=logits.shape)
    return pd.DataFrame(rows, columns=FEATURES).assign(y=present[:, 0] * 1, z=present[:, 1] * 1)


def returns(count, seed):
    return rules.days(count // 10, seed, 4 * rules.EDGE)


def forecaster(out):
    rules.forecaster(out, 4 * rules.EDGE)


# What makes the model, what makes its labelled rows, and the options of calibration.
GATES = {
    "no promise": (labelled.regressor, number_rows, {}),
    "tolerance": (labelled.regressor, number_rows, {"max_error": 0.1, "tolerance": 1.5}),
    "labels": (labelled.classifier, class_rows, {"max_error": 0.1, "max_miss": {"yes": 0.1}}),
    "cuts": (
        labelled.classifier,
        class_rows,
        {"positive": "yes", "sensitivity": 0.9, "specificity": 0.9},
    ),
    "sites": (labelled.classifier, at_sites, {"max_error": 0.15, "by": "site"}),
    "findings": (findings, finding_rows, {"target": "y,z"}),
    "edge": (forecaster, returns, {"edge": rules.COST, "time_column": "date"}),
}


def calibrated(model, gate, change=students.blurred, count=3000):
    """Returns a plain and a compressed version, which are calibrated on the same rows."""
    make, rows, options = GATES[gate]
    make(model)
    compressed = students.add_student(model, change)
    options = {"target": "y", **options}
    return [
        demur.calibrate(version, rows(count, 1), **options) for version in (model / "1", compressed)
    ]


def answers(version, rows, **options):
    context = rows[["site"]].to_dict("records") if "site" in rows else None
    return demur.load(version).predict(rows[FEATURES], context=context, **options).predictions


@pytest.fixture(scope="module", params=GATES)
def versions(request, tmp_path_factory):
    plain, compressed = calibrated(tmp_path_factory.mktemp("models") / "m", request.param)
    return plain, compressed, GATES[request.param][1]


def test_fresh_rows_get_the_members_decisions_and_mostly_from_the_student(versions):
    plain, compressed, rows = versions
    fresh = rows(4000, 2)
    target = [column for column in "yz" if column in fresh]
    pairs = list(zip(answers(plain, fresh), answers(compressed, fresh), strict=True))
    same = [
        (own.decision, own.label, own.labels, own.direction)
        == (served.decision, served.label, served.labels, served.direction)
        for own, served in pairs
    ]
    # A student's own numbers count against a tolerance, and so may narrow that gate.
    promise = store.read(compressed).manifest.promise
    assert np.mean(same) >= (0.97 if promise and promise.tolerance else 0.99)
    assert demur.evaluate(compressed, fresh, target=target)["student"]["same"] >= 0.99
    assert np.mean([served.answered_by == "student" for _, served in pairs]) > 0.5
    assert not any(own.answered_by for own, _ in pairs)


def test_a_row_for_a_person_or_a_strange_one_gets_the_members_own_answer(versions):
    plain, compressed, rows = versions
    fresh = rows(1000, 3)
    fresh.loc[fresh.index[::4], "a"] *= 30
    pairs = zip(
        answers(plain, fresh, detail=True), answers(compressed, fresh, detail=True), strict=True
    )
    held = 0
    for own, served in pairs:
        if served.decision == "human-review" or own.has_reason("novelty"):
            held += 1
            assert served.answered_by == "members"
            assert served.mean == pytest.approx(own.mean, rel=1e-5, abs=1e-6)
            assert served.decision not in ACTED_ON
        assert bool(served.members) == (served.answered_by == "members")
    assert held > 200


def test_a_row_gets_one_answer_alone_and_among_wild_rows(versions):
    _, compressed, rows = versions
    fresh, model = rows(150, 4), demur.load(compressed)
    wild = fresh.assign(a=fresh.a * 1e6)
    among = answers(compressed, pd.concat([wild, fresh]))[len(wild) :]
    for place, together in enumerate(among):
        context = {"site": fresh.site[place]} if "site" in fresh else None
        row = fresh[FEATURES].iloc[place].tolist()
        (alone,) = model.predict([row], context=context).predictions
        assert (alone.answered_by, alone.decision) == (together.answered_by, together.decision)
        assert alone.mean == pytest.approx(together.mean, abs=1e-5)
    assert {row.answered_by for row in among} == {"student", "members"}


def test_the_stored_shares_of_decisions_are_those_that_are_served(versions):
    _, compressed, rows = versions
    served = pd.Series([row.decision for row in answers(compressed, rows(3000, 1))])
    stored = demur.load(compressed).metadata()["calibration"]["decisions"]
    assert {name: (served == name).mean() for name in stored} == pytest.approx(stored)


def test_a_student_that_errs_more_gets_a_narrower_gate_and_wider_intervals(tmp_path):
    plain, compressed = calibrated(tmp_path / "m", "tolerance", students.off_the_mean, count=8000)
    fresh = number_rows(20_000, 5)
    own, served = (demur.load(version).predict_frame(fresh) for version in (plain, compressed))
    is_wrong = abs(served["mean"] - fresh.y) > 1.5
    assert (served.answered_by == "student").mean() > 0.5
    assert is_wrong[own.decision == "trade"].mean() > 0.11
    assert is_wrong[served.decision == "trade"].mean() < 0.1
    assert fresh.y.between(served.interval_low, served.interval_high).mean() == pytest.approx(
        0.9, abs=0.01
    )


def test_a_promise_that_only_the_members_keep_is_left_to_them(tmp_path, caplog):
    def far_off(weights, member):
        return weights + np.array([[0, 0], [2, 0], [0, 0]])

    plain, compressed = calibrated(tmp_path / "m", "tolerance", far_off)
    assert store.read(compressed).manifest.promise == store.read(plain).manifest.promise
    assert {row.answered_by for row in answers(compressed, number_rows(200, 2))} == {"members"}
    assert "The promise can't be certified on the student's answers" in caplog.text


def test_a_student_costs_no_site_its_promise_and_moves_no_cut(tmp_path):
    labelled.classifier(tmp_path / "m")
    versions = tmp_path / "m/1", students.add_student(tmp_path / "m", students.off_the_mean)
    options = {"target": "y", "positive": "yes", "sensitivity": 0.85, "by": "site"}
    rows = class_rows(2400, 1).assign(site=np.resize(list("abcdefgh"), 2400))
    plain, compressed = (
        store.read(demur.calibrate(one, rows, **options)).manifest for one in versions
    )
    assert [(site.cuts, site.gate) for site in compressed.subgroups] == [
        (site.cuts, site.gate) for site in plain.subgroups
    ]
    assert sum(map(bool, compressed.student.windows)) >= 6


def test_a_student_that_misjudges_every_row_is_left_out(tmp_path, caplog):
    def unrelated(weights, member):
        return np.random.default_rng(member).normal(size=weights.shape)

    plain, compressed = calibrated(tmp_path / "m", "labels", unrelated)
    fresh = class_rows(300, 2)
    own, served = (demur.load(version).predict_frame(fresh) for version in (plain, compressed))
    pd.testing.assert_frame_equal(served.drop(columns="answered_by"), own)
    assert set(served.answered_by) == {"members"}
    assert "That would save no time" in caplog.text


def test_a_student_that_is_blind_to_a_fault_lets_no_such_row_pass(tmp_path):
    """The members are wary of rows in which a and b differ, which no usual row shows."""
    random = np.random.default_rng(0)

    def rows(count):
        a, c = random.normal(size=(2, count))
        return pd.DataFrame({"a": a, "b": a, "c": c, "y": a + random.normal(size=count)})

    graphs = [members.linear([[0.5 + k, 0], [0.5 - k, 0], [k / 50, 0]], [0, 0]) for k in (-1, 0, 1)]
    gate = {"disagreement": {"abstain": 0.1}}
    members.bundle(graphs, tmp_path / "m", "mean,logvar", data=rows(500), target="y", gate=gate)

    def blind(weights, member):
        return np.array([[0.5, 0], [0.5, 0], weights[2]])

    students.add_student(tmp_path / "m", blind)
    model = demur.load(demur.calibrate(tmp_path / "m", rows(2000), target="y"))
    faulty = rows(500).assign(b=random.normal(size=500)).query("abs(a - b) > 0.3")
    assert set(model.predict_frame(faulty).decision) == {"abstain"}


def test_new_thresholds_rest_the_student_and_end_the_promise_that_it_was_part_of(tmp_path):
    calibrated(tmp_path / "m", "labels")
    said = commands.run("thresholds", tmp_path / "m", "--set", "novelty.abstain=9", "--why", "x")
    assert "lost promise" in said
    assert "It answers no row under this gate" in said
    assert {row.answered_by for row in answers(tmp_path / "m/5", class_rows(50))} == {"members"}


def test_a_student_that_computes_otherwise_here_is_refused_at_load(tmp_path):
    labelled.classifier(tmp_path / "m")
    version = students.add_student(tmp_path / "m", provider="cpu")
    other = students.graph_of(store.read(version), lambda weights, member: weights * 1.05)
    (version / STUDENT_FILE).write_bytes(other)
    manifest = json.loads((version / "manifest.json").read_text())
    manifest["sha256"][STUDENT_FILE] = hashlib.sha256(other).hexdigest()
    (version / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(demur.DemurError, match="Processors differ in their int8"):
        demur.load(version)


def test_evaluation_scores_what_is_served_and_describes_the_real_members(tmp_path):
    plain, compressed = calibrated(tmp_path / "m", "no promise", students.off_the_mean)
    fresh = number_rows(1000, 6)
    own, served = (demur.evaluate(version, fresh, target="y") for version in (plain, compressed))
    frame = demur.load(compressed).predict_frame(fresh)
    assert served["ensemble"]["rmse"] == pytest.approx(
        np.sqrt(np.mean((frame["mean"] - fresh.y) ** 2))
    )
    assert served["ensemble"]["rmse"] > own["ensemble"]["rmse"]
    assert served["single_member"]["rmse"] == pytest.approx(own["single_member"]["rmse"])
    assert served["student"]["answered"] == pytest.approx((frame.answered_by == "student").mean())
    assert "get the decision of the members alone" in served["findings"]["student"]["text"]
    assert "student" not in own


def test_regions_that_are_counted_apart_get_the_p_values_of_those_counted_together():
    random = np.random.default_rng(0)
    trials = [random.integers(1, most, 200) for most in (2, 9, 4)]
    counts = [(random.binomial(of_region, 0.05), of_region) for of_region in trials]

    def rate(regions):
        failures, trials = np.sum(regions, axis=2).T
        return Rate(failures, trials, 0.15, [Groups.of(regions, largest=8, weight=1)])

    apart = Rate.joined([rate([region]) for region in counts])
    assert p_values([apart]) == pytest.approx(p_values([rate(counts)]))
