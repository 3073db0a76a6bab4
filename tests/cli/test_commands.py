import csv
import io
import json

import numpy as np
import pytest
import torch

from demur import load
from support import onnx_members as members
from support import torch_members
from support.server import afresh, demur, refusal

ROWS = members.normal_rows(5000, 3).round(3)


def write_csv(path, header, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]) + "\n")
    return path


def table(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "price"
    members.bundle(members.mlps(3, 8, 2), out, "mean,logvar", data=ROWS, features="a,b,c")
    return out


def test_checkpoints_become_a_bundle_that_answers_as_torch_does(tmp_path):
    torch.manual_seed(0)
    modules = [torch_members.Mlp(3, hidden=5).eval() for _ in range(3)]
    for index, module in enumerate(modules):
        torch.save(module.state_dict(), tmp_path / f"{index}.pt")
    data = write_csv(tmp_path / "rows.csv", "aybc", np.insert(ROWS[:50], 1, 7, axis=1))
    done = afresh(
        *("export", *sorted(tmp_path.glob("*.pt")), "--head", "mean,variance"),
        *("--model", f"{torch_members.__file__}:Mlp", "--model-args", '{"features":3,"hidden":5}'),
        *("--data", data, "--target", "y", "--out", tmp_path / "models/m"),
    )
    assert done.returncode == 0
    assert done.stderr.startswith("note: On the training rows, 'y' has RMSE")
    assert len(done.stderr.splitlines()) == 1
    assert "a, b, c" in done.stdout
    means = [float(row["mean"]) for row in table(afresh("predict", tmp_path / "models/m", data))]
    expected = sum(module(torch.tensor(ROWS[:50]).float())[0] for module in modules) / 3
    assert means == pytest.approx(expected.ravel().tolist(), abs=1e-5)


def test_json_across_chunks_is_the_reply(model, tmp_path):
    data = write_csv(tmp_path / "rows.csv", "abc", ROWS)
    reply = json.loads(demur("predict", model, data, "--json").stdout)
    expected = load(model).predict(ROWS).predictions
    assert (reply["model"], reply["version"]) == ("price", "1")
    assert [p["mean"] for p in reply["predictions"]] == pytest.approx(
        [p.mean for p in expected], abs=1e-6
    )


def test_a_spreadsheet_export_and_an_npz_give_what_a_clean_file_gives(model, tmp_path):
    clean = write_csv(tmp_path / "clean.csv", "abc", [[1.5, 2, -3], [0.25, 0, 90]])
    saved = tmp_path / "saved.csv"
    saved.write_bytes(
        b"\xef\xbb\xbfPrices\r\n\r\nC;note;A;B\r\n-3;x;1,5;2\r\n;;;\r\n90;y;0,25;0\r\n"
    )
    np.savez(tmp_path / "rows.npz", rows=[[1.5, 2, -3], [0.25, 0, 90]])
    expected = table(demur("predict", model, clean))
    assert expected[1]["reasons"].endswith("novelty (c)")
    assert table(demur("predict", model, saved)) == expected
    assert table(demur("predict", model, tmp_path / "rows.npz")) == expected


def test_a_bad_last_row_names_its_line_and_prints_no_rows(model, tmp_path):
    data = write_csv(tmp_path / "rows.csv", "abc", [*ROWS, [1, "", 3]])
    assert "rows.csv line 5002: 'b' is missing" in refusal("predict", model, data)


def test_users_text_is_never_a_formula(tmp_path):
    options = {"classes": ["=1+1", "@x"], "features": "a,b,c"}
    members.bundle(members.mlps(3, 8, 2), tmp_path / "m", "logits", **options)
    data = write_csv(tmp_path / "rows.csv", ["=id", *"abc"], [["=cmd()", 0, 0, 0], [-5, 0, 0, 0]])
    rows = table(demur("predict", tmp_path / "m", data, "--keep", "=id", "--detail"))
    assert [row["'=id"] for row in rows] == ["'=cmd()", "-5"]
    assert rows[0]["label"] in ("'=1+1", "'@x")


def test_several_targets_get_a_column_each(tmp_path):
    graphs = [members.constant(0, 10), members.constant(2, 30)]
    members.bundle(graphs, tmp_path / "m", "mean", noise_variance=0, target="p,q", features="a")
    (row,) = table(
        demur("predict", tmp_path / "m", write_csv(tmp_path / "r.csv", "a", [[0]]), "--detail")
    )
    assert (row["mean_q"], row["epistemic_variance_p"], row["risk_q"]) == ("20.0", "1.0", "10.0")
    assert float(row["interval_low_q"]) == pytest.approx(20 - 16.45)
    assert float(row["interval_high_p"]) == pytest.approx(1 + 1.645)


def test_inspect(model, tmp_path):
    text = demur("inspect", model).stdout
    assert all(words in text for words in ("price, version 1", "a, b, c", "provisional"))
    assert json.loads(demur("inspect", model / "1", "--json").stdout)["members"] == 5
    assert "No bundle at" in refusal("inspect", tmp_path)
