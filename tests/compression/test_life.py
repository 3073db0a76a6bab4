"""A compressed version on a server: its replies, its journal, and the stop of its members."""

import numpy as np
import pytest

import demur
from support import labelled, students
from support.commands import run, run_json
from support.outcomes import STOPPED, decisions, trip
from support.server import Server


def test_a_compressed_version_from_its_promotion_to_a_stop_and_a_rollback(tmp_path):
    model, url = tmp_path / "models/sorter", f"sqlite:///{tmp_path / 'journal.db'}"
    plain = labelled.promised(model, seed=0)
    uncalibrated = students.add_student(model / "1")
    compressed = demur.calibrate(model, labelled.class_rows(1500, 1), target="y", max_error=0.1)
    with pytest.raises(demur.DemurError, match="lacks the promise"):
        run("promote", uncalibrated)
    run("promote", plain)

    rows = [*labelled.class_rows(60, 5)[labelled.FEATURES].to_numpy().tolist(), [40, 0, 0]]
    expected = [row.answered_by for row in demur.load(compressed).predict(rows).predictions]
    assert expected[-1] == "members"
    assert expected.count("student") > 30
    with Server("serve", model.parent, "--journal", url) as server:
        assert "answered_by" not in server.predict("sorter", rows).json()["predictions"][0]
        run("promote", compressed)

        for _ in ("the request", "its retry"):
            reply = server.predict("sorter", [*rows, ["x", 0, 0]], id="a", on_bad_row="abstain")
            assert [row["answered_by"] for row in reply.json()["predictions"]] == [*expected, None]
        tensor = {"name": "x", "shape": np.shape(rows), "datatype": "FP64", "data": rows}
        outputs = server.http.post("/v2/models/sorter/infer", json={"inputs": [tensor]}).json()
        by_name = {output["name"]: output["data"] for output in outputs["outputs"]}
        assert by_name["answered_by"] == expected
        assert server.metric("demur_student_rows_total") == 3 * expected.count("student")
        shares = server.metric("demur_variance_share_total", version=compressed.name)
        assert shares == pytest.approx(3 * len(rows))
        assert run_json("journal", "replay", model, "a", "--journal", url)["differences"] == []
        assert "student" in run("explain", "sorter", "a", "--journal", url)

        trip(server)
        assert decisions(server) == STOPPED
        run("promote", plain)
        assert decisions(server) == STOPPED
