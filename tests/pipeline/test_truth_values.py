"""True and false mean the same on every path, and a pyarrow Table is a frame like any other."""

import io

import pandas as pd
import pyarrow as pa
import pytest

import demur
from support import labelled
from support import onnx_members as members
from support.commands import run
from support.server import Server


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    def rows(seed):
        found = labelled.class_rows(2000, seed)
        return found.assign(c=found.c > 0, urgent=found.index % 2 == 0)

    graphs = [members.linear([[slope], [-1], [0.1]], [0]) for slope in (1.9, 2.1)]
    options = {"data": rows(1).drop(columns="urgent"), "target": "y", "classes": "no,yes"}
    model = members.bundle(graphs, tmp_path_factory.mktemp("truths") / "m", "logits", **options)
    return demur.calibrate(model, rows(2), target="y", max_error=0.2, by="urgent")


@pytest.fixture(scope="module")
def client(version):
    with Server("serve", version.parent) as server, demur.Client(server.url) as client:
        yield client


@pytest.mark.parametrize("spelt", [bool, int])
def test_every_path_gives_the_same_trades(version, client, tmp_path, spelt):
    truths = [spelt(True), spelt(False)]
    columns = {"a": [1.0, 1.0], "b": [-0.5, -0.5], "c": truths, "urgent": truths}
    frame, model = pd.DataFrame(columns), demur.load(version)
    expected = [own.mean["yes"] for own in model.predict(frame.astype({"c": float})).predictions]
    assert expected[0] > expected[1]

    for rows in (frame.to_dict("records"), frame, pa.table(columns)):
        for reply in (model.predict(rows), client.predict("m", rows)):
            assert [own.decision for own in reply.predictions] == ["trade"] * 2
            assert [own.mean["yes"] for own in reply.predictions] == pytest.approx(expected)

    frame.to_parquet(tmp_path / "rows.parquet")
    files = labelled.saved(frame, tmp_path / "rows.csv"), tmp_path / "rows.parquet"
    for answers in (
        model.predict_frame(frame),
        model.predict_frame(pa.table(columns)).to_pandas(),
        *(pd.read_csv(io.StringIO(run("predict", version, file))) for file in files),
    ):
        assert answers.decision.tolist() == ["trade"] * 2
        assert answers.mean_yes.tolist() == pytest.approx(expected)


def test_a_measurement_is_never_true(version):
    with pytest.raises(demur.DemurError, match="'a'"):
        demur.load(version).predict([{"a": True, "b": 0, "c": True, "urgent": True}])
