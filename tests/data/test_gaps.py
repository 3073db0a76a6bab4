"""No row of a file vanishes, or later answers would stand beside the wrong rows."""

import numpy as np
import pytest

from demur.errors import DemurError
from support import onnx_members as members
from support.commands import run


def model_with_gaps_in(columns, folder):
    nodes = [
        ("IsNaN", ["x"], "gap"),
        ("Where", ["gap", "zero", "x"], "all"),
        ("MatMul", ["all", "w"], "y"),
    ]
    graphs = [
        members.graph(nodes, {"zero": 0.0, "w": [[slope], [1.0]]}, (2,)) for slope in (1.0, 2)
    ]
    data = members.normal_rows(50, 2)
    for column in columns:
        data[column::5, column] = np.nan
    return members.bundle(graphs, folder / "m", "mean", noise_variance=1, data=data, features="a,b")


def answered(model, text):
    (file := model.parents[1] / "rows.csv").write_text(text)
    return len(run("predict", model, file).splitlines()) - 1


def test_a_line_of_gaps_is_ambiguous_where_it_could_be_a_row(tmp_path):
    model = model_with_gaps_in([0, 1], tmp_path)
    with pytest.raises(DemurError, match=r"line 3.*write NA"):
        answered(model, "a,b\n1,2\n,\n3,4\n")
    assert answered(model, "a,b\n1,2\nNA,\n3,4\n") == 3
    assert answered(model, "a,b\n1,2\n\n3,4\n,\n,\n") == 2


def test_otherwise_it_is_an_empty_line(tmp_path):
    assert answered(model_with_gaps_in([0], tmp_path), "a,b\n1,2\n,\n3,4\n") == 2
