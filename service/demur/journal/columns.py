"""Packs the columns of a large request as MessagePack, and reads them back.

What is packed names its own fields, kinds, shapes and labels, so it needs no bundle to be read.
The structs here are a stored format: a key may be added with a default, and none may change.
"""

from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from demur.arrays import Array, Floats
from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS, Decision, Reply
from demur.core.results import Field, Results

_KINDS: dict[str, type] = {"float": float, "int": int, "bool": bool, "str": str, "list": list}


class _Numbers(msgspec.Struct, gc=False):
    dtype: str  # with its byte order, such as "<f8"
    shape: tuple[int, ...]  # with the rows first
    data: memoryview


class _Field(msgspec.Struct, gc=False):
    kind: str
    shape: tuple[int, ...]  # of one row
    names: list[str]
    stake: Literal["real", "paper"] | None
    values: _Numbers | list[Any] | None  # a list for text, and None where a model makes no sets


class _Reasons(msgspec.Struct, gc=False):
    rows: list[int]
    codes: list[str]
    decisions: list[Decision]
    values: list[float | None]
    thresholds: list[float | None]
    features: list[str | None]
    targets: list[str | None]


class _Reply(msgspec.Struct, gc=False):
    id: str
    model: str
    version: str
    coverage: float | None
    interval_method: str | None
    removed: list[int]
    fields: dict[str, _Field]
    valid: _Numbers
    decision_names: tuple[Decision, ...]
    decisions: _Numbers  # indexes into those names
    gate_decisions: _Numbers | None
    sizes: _Numbers
    reasons: _Reasons


class _Inputs(msgspec.Struct, gc=False):
    empty: list[int]
    cells: _Numbers


class ReplyColumns(NamedTuple):
    """A reply by column. The results leave out the removed rows, so nothing of those is kept."""

    envelope: Reply  # without its predictions
    results: Results
    removed: list[int]  # in order


class InputColumns(NamedTuple):
    """A request's rows as a matrix, which leaves out those that were bad or are removed."""

    cells: Floats
    empty: list[int]  # in order


def pack_reply(columns: ReplyColumns) -> bytes:
    """Packs a reply that has no detail."""
    envelope, results, removed = columns
    assert not results.details
    reasons = results.reasons
    gate_decisions = None
    if results.gate_decisions is not None:
        gate_decisions = _packed(results.gate_decisions.astype(np.int8))
    reply = _Reply(
        id=envelope.id,
        model=envelope.model,
        version=envelope.version,
        coverage=envelope.coverage,
        interval_method=envelope.interval_method,
        removed=removed,
        fields={
            name: _packed_field(results.fields[name], column)
            for name, column in results.values.items()
        },
        valid=_packed(results.valid),
        decision_names=DECISIONS,
        decisions=_packed(results.decisions.astype(np.int8)),
        gate_decisions=gate_decisions,
        sizes=_packed(results.sizes),
        reasons=_Reasons(
            rows=reasons.rows,
            codes=reasons.codes,
            decisions=reasons.decisions,
            values=reasons.values,
            thresholds=reasons.thresholds,
            features=[None if name is UNSET else name for name in reasons.features],
            targets=[None if name is UNSET else name for name in reasons.targets],
        ),
    )
    return msgspec.msgpack.encode(reply)


def unpack_reply(stored: bytes) -> ReplyColumns:
    """Reads what `pack_reply` gave. Its numbers are read-only views of the stored bytes."""
    reply = msgspec.msgpack.decode(stored, type=_Reply)
    reasons = reply.reasons
    todays_index = np.array([DECISIONS.index(name) for name in reply.decision_names], np.int8)
    gate_decisions = None
    if reply.gate_decisions is not None:
        gate_decisions = todays_index[_unpacked(reply.gate_decisions)]
    results = Results(
        fields={
            name: Field(_KINDS[field.kind], field.shape, field.names, stake=field.stake)
            for name, field in reply.fields.items()
        },
        values={name: _column_of(field) for name, field in reply.fields.items()},
        valid=_unpacked(reply.valid),
        decisions=todays_index[_unpacked(reply.decisions)],
        gate_decisions=gate_decisions,
        sizes=_unpacked(reply.sizes),
        reasons=Reasons(
            rows=reasons.rows,
            codes=reasons.codes,
            decisions=reasons.decisions,
            values=reasons.values,
            thresholds=reasons.thresholds,
            features=[UNSET if name is None else name for name in reasons.features],
            targets=[UNSET if name is None else name for name in reasons.targets],
        ),
    )
    envelope = Reply(
        id=reply.id,
        model=reply.model,
        version=reply.version,
        coverage=reply.coverage,
        interval_method=reply.interval_method,
        predictions=[],
    )
    return ReplyColumns(envelope=envelope, results=results, removed=reply.removed)


@np.errstate(all="ignore")  # a value may be too large or too small for float32
def pack_inputs(columns: InputColumns) -> bytes:
    """Packs rows of numbers, as float32 if that changes none of them."""
    cells = columns.cells
    narrow = cells.astype(np.float32)
    is_exact = ((narrow == cells) | np.isnan(narrow)).all()
    inputs = _Inputs(empty=columns.empty, cells=_packed(narrow if is_exact else cells))
    return msgspec.msgpack.encode(inputs)


def unpack_inputs(stored: bytes) -> InputColumns:
    """Reads what `pack_inputs` gave, as a read-only view of the stored bytes."""
    inputs = msgspec.msgpack.decode(stored, type=_Inputs)
    return InputColumns(cells=_unpacked(inputs.cells), empty=inputs.empty)


def _packed_field(spec: Field, column: Array | None) -> _Field:
    values: _Numbers | list[Any] | None = None
    if column is not None:
        values = column.tolist() if spec.kind is str else _packed(column)
    return _Field(
        kind=spec.kind.__name__,
        shape=spec.shape,
        names=list(spec.names),
        stake=spec.stake,
        values=values,
    )


def _column_of(field: _Field) -> Array | None:
    if isinstance(field.values, list):
        return np.array(field.values, object)
    return None if field.values is None else _unpacked(field.values)


def _packed(array: Array) -> _Numbers:
    assert not array.dtype.hasobject, "whose bytes would only be addresses"
    return _Numbers(dtype=array.dtype.str, shape=array.shape, data=array.ravel().data)


def _unpacked(numbers: _Numbers) -> Array:
    return np.frombuffer(numbers.data, numbers.dtype).reshape(numbers.shape)
