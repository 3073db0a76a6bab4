"""One current version, for the server, the commands and Python, which keeps every promise."""

import functools
import json
import os
import shutil
import signal

import pytest

import demur
from demur.bundle import repository
from demur.errors import DemurError
from support import labelled
from support import onnx_members as members
from support.commands import run, run_json
from support.outcomes import SURE
from support.server import Server, until


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Version 2 has a promise, and 3 is a retrained export whose certificate was refused."""
    model = tmp_path_factory.mktemp("current") / "m"
    labelled.promised(model, seed=0)
    labelled.classifier(model, seed=1)
    with pytest.raises(DemurError):
        demur.calibrate(model, labelled.class_rows(300), target="y", max_error=0.001)
    return model


@pytest.fixture
def model(stock, tmp_path):
    return shutil.copytree(stock, tmp_path / "models/m")


def loaded(model):
    return demur.load(model).metadata()["version"]


def everywhere(model):
    file = labelled.saved(labelled.class_rows(100, seed=8), model.parents[1] / "rows.csv")
    with Server("serve", model.parent) as server:
        served = server.predict("m", [SURE]).json()["version"]
    commands = [run_json("inspect", model), run_json("predict", model, file)]
    evaluated = demur.evaluate(model, file, target="y")["model"]
    return {served, loaded(model), *(described["version"] for described in [*commands, evaluated])}


def calibrate(model, **options):
    return demur.calibrate(model, labelled.class_rows(1500, 1), target="y", **options)


def test_an_export_with_no_promise_does_not_take_over_and_nothing_is_written(model):
    def files():
        return {path: path.stat().st_mtime_ns for path in [model, *model.rglob("*")]}

    before = files()
    model.chmod(0o555)
    assert everywhere(model) == {"2"}
    assert files() == before


def test_a_rollback_counts_everywhere_and_new_versions_build_on_the_highest(model):
    run("promote", calibrate(model, max_error=0.1))
    run("promote", model / "2")
    assert everywhere(model) == {"2"}
    built = calibrate(model)
    assert (built / "member_0.onnx").read_bytes() == (model / "3/member_0.onnx").read_bytes()


@pytest.mark.parametrize("options", [[], ["--drop-promise"], ["--why=wanted"]])
def test_a_promise_is_dropped_only_with_consent_and_a_reason(model, options):
    with pytest.raises(DemurError, match=r"about wrong trades.*--drop-promise and --why"):
        run("promote", model / "3", *options)
    assert loaded(model) == "2"
    assert "There is none" in run("promote", model / "3", "--drop-promise", "--why=wanted")
    assert loaded(model) == "3"


def test_another_limit_is_pointed_out_and_another_kind_is_no_substitute(model):
    calibrate(model, max_error=0.1, max_miss={"yes": 0.2})
    looser = calibrate(model, max_error=0.2, drop="max_miss")
    assert loaded(model) == "4"
    with pytest.raises(DemurError, match="'yes' rows"):
        run("promote", looser)
    run("promote", model / "2", "--drop-promise", "--why=back")
    before, now = run("promote", looser).splitlines()[2:4]
    assert "at most 10% of trades" in before and "at most 20% of trades" in now


@pytest.mark.parametrize("lost", ["rollout.json", "2"])
def test_promote_does_not_guess_what_was_promised_before(model, lost):
    looser = calibrate(model, max_error=0.2)
    run("promote", model / "2")
    kept = shutil.copytree(model / "2", model / "5")
    calibrate(model, max_error=0.3)
    if lost == "rollout.json":
        (model / lost).write_text("{")
    else:
        shutil.rmtree(model / lost)
        shutil.copytree(looser, model / lost)
    printed = run("promote", kept)
    assert "Before" not in printed and "at most 10% of trades" in printed


def replace_by_an_export(model):
    shutil.rmtree(model / "2")
    (model / "3").rename(model / "2")


@pytest.mark.parametrize("promoted", [["2"], ["3", "--shadow"]])
def test_an_export_under_the_live_number_is_not_taken_for_what_was_live(model, promoted):
    number, *options = promoted
    run("promote", model / number, *options)
    replace_by_an_export(model)
    with pytest.raises(DemurError, match="no longer the bundle that was chosen"):
        loaded(model)
    with pytest.raises(DemurError, match="--drop-promise"):
        run("promote", model / "2")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (replace_by_an_export, "lacks a promise"),
        (lambda model: shutil.rmtree(model / "2"), "m/2 is promoted, but it is gone"),
        (lambda model: (model / "rollout.json").write_text("{"), "rollout.json"),
    ],
    ids=["replaced", "missing", "unreadable"],
)
def test_a_model_with_no_current_version_spares_the_others_and_can_be_mended(model, harm, cause):
    run("promote", model / "2")
    other = shutil.copytree(model, model.with_name("other"))
    harm(model)
    with Server("serve", model.parent) as server:
        assert server.predict("other", [SURE]).status_code == 200
        by_name, by_number = (server.predict(path, [SURE]) for path in ("m", "m/versions/2"))
        for reply in (by_name, by_number, server.http.get("/health/ready")):
            assert reply.status_code == 503 and cause in reply.json()["error"]
        assert server.predict("m/versions/1", [SURE]).status_code == 200
        run("promote", shutil.copytree(other / "2", model / "4"))
        assert server.predict("m", [SURE]).json()["version"] == "4"
        assert server.http.get("/health/ready").status_code == 200


def test_a_server_that_could_not_follow_a_promotion_refuses_its_number_too(model, tmp_path):
    elsewhere = shutil.copytree(model, tmp_path / "elsewhere/m")
    run("promote", elsewhere / "2")
    shutil.copytree(model / "2", model / "4")
    with Server("serve", model.parent) as server:
        replace_by_an_export(model)
        (elsewhere / "rollout.json").replace(model / "rollout.json")
        reply = server.predict("m/versions/2", [SURE])
        assert reply.status_code == 503 and "lacks a promise" in reply.text
        assert server.predict("m", [SURE]).json()["version"] == "4"


def test_an_unreadable_rollout_hands_later_workers_no_export_without_a_promise(model):
    (model / "rollout.json").write_text("{")
    assert repository.models(model.parent) == [model / "2"]


def test_new_workers_do_not_load_an_export_that_took_the_live_number(model):
    unpromoted = shutil.copytree(model, model.with_name("unpromoted"))
    shutil.rmtree(unpromoted / "1")
    shutil.copytree(unpromoted / "2", unpromoted / "1")
    shutil.copytree(model, model.with_name("other"))
    run("promote", model / "2")

    def once_loaded(name):
        path, headers = f"/v1/models/{name}/predict", {"connection": "close"}
        reply = server.http.post(path, json={"instances": [SURE]}, headers=headers)
        return None if "still loading" in reply.text else reply

    with Server("serve", model.parent, workers=2) as server:
        replace_by_an_export(model)
        replace_by_an_export(unpromoted)
        for worker in server.workers():
            os.kill(worker, signal.SIGKILL)
        until(lambda: server.log.count("Starting another") == 2)
        assert until(lambda: once_loaded("other")).status_code == 200
        for name in ("m", "m/versions/2", "unpromoted", "unpromoted/versions/2"):
            reply = until(functools.partial(once_loaded, name))
            assert reply.status_code == 503 and "lacks a promise" in reply.text


def test_a_version_that_cannot_be_read_may_have_made_a_promise(model):
    manifest = model / "2/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DemurError, match="format_version"):
        loaded(model)
    calibrate(model, max_error=0.1)
    assert loaded(model) == "4"


def test_a_check_does_not_pass_the_current_version_for_the_highest(model):
    file = labelled.saved(labelled.class_rows(20_000, seed=8), model.parents[1] / "rows.csv")
    with pytest.raises(DemurError, match=r"m/2 is the current one, and .*m/3 the highest"):
        run("evaluate", model, file, "--target=y", "--check")
    with pytest.raises(DemurError, match="which version"):
        demur.evaluate(model, file, target="y", check=True)
    run("evaluate", model / "2", file, "--target=y", "--check")


def exported(model, features):
    return members.bundle(members.mlps(3, 4, 2), model, "mean,logvar", features=features)


@pytest.mark.parametrize(("version", "flags"), [("1", []), ("2", ["--reordered"])])
def test_features_that_changed_places_are_current_only_by_a_promotion(model, version, flags):
    moved = model.with_name("moved")
    exported(moved, "a,b,c")
    exported(moved, "b,a,c")
    with pytest.raises(DemurError, match="another order"):
        loaded(moved)
    assert loaded(moved / "2") == "2"
    with Server("serve", model.parent) as server:
        assert server.predict("m", [SURE]).status_code == 200
        reply = server.predict("moved", [[1, 2, 3]])
        assert reply.status_code == 503 and "--reordered" in reply.text
        with pytest.raises(DemurError, match="give --reordered"):
            run("promote", moved / "2")
        run("promote", moved / version, *flags)
        assert server.predict("moved", [[1, 2, 3]]).json()["version"] == version
    assert loaded(moved) == version


def test_a_new_version_is_told_to_have_another_order_before_it_is_calibrated(model):
    rows = labelled.class_rows(200)[["b", "a", "c", "y"]]
    file = labelled.saved(rows, model.parents[1] / "rows.csv")
    printed = run("train", file, "--target", "y", "--members", "2", "--out", model)
    assert "inputs have changed places" in printed and "--reordered --drop-promise" in printed


def test_a_return_to_the_known_order_or_a_new_name_needs_no_promotion(tmp_path):
    for features in ("a,b,c", "b,a,c", "a,b,renamed"):
        exported(tmp_path / "m", features)
    assert loaded(tmp_path / "m") == "3"


def test_another_order_cannot_take_the_promoted_number(tmp_path):
    exported(tmp_path / "m", "a,b,c")
    run("promote", exported(tmp_path / "m", "a,b,c"))
    shutil.rmtree(tmp_path / "m/2")
    exported(tmp_path / "m", "b,a,c")
    with pytest.raises(DemurError, match="another order"):
        loaded(tmp_path / "m")
