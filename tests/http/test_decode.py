"""The quick parser must accept and refuse just what the authority does."""

import json
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.bundle.schema import Input, Schema
from demur.errors import DemurError
from demur.inputs import input_of
from demur.transports.http import predict

READER = input_of(Schema(inputs=[Input(name="x", dtype="float32", shape=(2,))]))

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
        request, batch = predict.decode(body, READER, 3)
    except DemurError as error:
        return error.status, error.row
    decoded = READER.flat(batch)
    return request.id, request.detail, decoded.shape, (decoded + 0).tobytes()


@given(rows, options)
def test_a_body_means_the_same_without_the_quick_parser(instances, more):
    body = f'{{"instances": {json.dumps(instances)}{more}}}'.encode()
    with mock.patch.object(predict, "Parser", None):
        expected = outcome(body)
    assert outcome(body) == outcome(body + b" " * 5000) == expected


@pytest.mark.parametrize(
    "wrong", ["[[1], [2, 3, 4]]", "[[[1, 2], []]]", "[[1, true]]", "[[1, null]]", '["ab"]', "[[]]"]
)
def test_rows_are_never_realigned_or_coerced(wrong):
    assert outcome(f'{{"instances": {wrong}}}'.encode() + b" " * 5000)[0] == 422


@pytest.mark.skipif(not predict.Parser, reason="pysimdjson has no build for this Python")
def test_the_quick_parser_is_exact():
    expected = np.random.default_rng(0).normal(size=(500, 2)) * [1e-20, 1e20]
    body = json.dumps({"instances": expected.tolist(), "id": "a"}).encode()
    with mock.patch.object(predict, "parse_as", None):
        request, batch = predict.decode(body, READER, 500)
    assert (request.id, READER.flat(batch).tolist()) == ("a", expected.tolist())


@pytest.mark.parametrize("wrong", ["[[1], 2]", "[1, [2]]", "[[1, 2], []]"])
def test_nor_among_many(wrong):
    body = f'{{"instances": [{"[1, 2], " * 20}{wrong}]}}'.encode()
    with pytest.raises(DemurError, match="Row 20"):
        predict.decode(body, READER, 100)
