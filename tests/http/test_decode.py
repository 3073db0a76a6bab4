"""Large bodies take another parser, which must accept and refuse just what the plain one does."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.bundle.schema import Input, Schema
from demur.edges.http import matrix
from demur.edges.http.decode import decode
from demur.errors import DemurError
from demur.pipeline.inputs.tensor import RowReader

READER = RowReader(Schema(inputs=[Input(name="x", dtype="float32", shape=(2,))]))

numbers = st.floats() | st.integers(-(2**70), 2**70)
values = st.recursive(
    numbers | st.sampled_from([None, True, "1", "ab", {}]), st.lists, max_leaves=3
)
good = st.lists(numbers, min_size=2, max_size=2)
rows = st.lists(good | good | st.lists(values, max_size=3) | values, max_size=4)
options = st.sampled_from(
    ["", ', "id": "[a"', ', "id": {}', ', "detail": true', ', "x": 1', ', "instances": [[1, 2]]']
)


def outcome(body):
    try:
        request, found = decode(body, READER, 3)
    except DemurError as error:
        return error.status, error.row
    return request.id, request.detail, found.shape, (found + 0).tobytes()


@given(rows, options)
def test_padding_a_body_never_changes_its_meaning(instances, more):
    body = f'{{"instances": {json.dumps(instances)}{more}}}'.encode()
    assert outcome(body + b" " * 5000) == outcome(body)


@pytest.mark.parametrize(
    "wrong", ["[[1], [2, 3, 4]]", "[[[1, 2], []]]", "[[1, true]]", "[[1, null]]", '["ab"]', "[[]]"]
)
def test_rows_are_never_realigned_or_coerced(wrong):
    assert outcome(f'{{"instances": {wrong}}}'.encode() + b" " * 5000)[0] == 422


@pytest.mark.skipif(not matrix.AVAILABLE, reason="pysimdjson has no build for this Python")
def test_the_quick_parser_is_exact():
    expected = np.random.default_rng(0).normal(size=(500, 2)) * [1e-20, 1e20]
    options, found = matrix.read_matrix(
        json.dumps({"instances": expected.tolist(), "id": "a"}).encode(), 2
    )
    assert (options, found.tolist()) == ({"id": "a"}, expected.tolist())
