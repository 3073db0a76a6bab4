"""Refuses to pass gaps to members that don't handle them."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np
import onnx

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.engine.graphs import walk
from demur.errors import DataError, listed, quoted
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur_export.conversion.graphs import Conversion
from demur_export.members.onnx.inspection import values_inside
from demur_export.schema.varied_rows import VariedRows

_ROWS_PER_COLUMN = 3
_COMPARING = ("TreeEnsembleRegressor", "TreeEnsembleClassifier", "Binarizer")
_RECURRENT = ("LSTM", "GRU", "RNN")
_LAYERS = (*_RECURRENT, "Conv", "Gemm", "MatMul")
_ADVICE = (
    "as boosted trees, imputers and torch.nan_to_num do. Fill them inside it, or in the data and "
    "in requests."
)


def check_gaps(conversion: Conversion, schema: Schema, rows: Floats, first_gap: str) -> None:
    """Refuses members that mishandle missing values. `first_gap` says where the data has one.

    A finite answer isn't enough: some layers turn NaN into a number that means nothing.
    """
    columns = schema.imputed_columns
    tried = np.concatenate(
        [rows[np.isnan(rows[:, column])][:_ROWS_PER_COLUMN] for column in columns]
    )
    gaps_in_numbers = not schema.imputation.keys() <= schema.categories.keys()
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        parts = walk(onnx.load_from_string(graph).graph)
        looks_for_gaps = any(_handles_gaps(node) for part in parts for node in part.node)
        if (gaps_in_numbers and not looks_for_gaps) or not np.isfinite(
            original(schema.filled(tried))
        ).all():
            raise DataError(f"{first_gap} {original.label} doesn't handle such gaps, {_ADVICE}")
        column = _first_ignored(graph, schema, tried)
        if column is not None:
            name = quoted(schema.column_name(column))
            raise DataError(f"{original.label} doesn't handle the gaps in {name}, {_ADVICE}")


def check_gaps_in_steps(conversion: Conversion, rows: VariedRows, first_gap: str) -> None:
    """Refuses a graph that never looks for a sequence's gaps, or hands one to a recurrent layer.

    The runtime's layers give a finite answer to NaN, so an ONNX file's own answers hide the fault.
    """
    runs = rows.kind.runs(rows.extremes)
    with_gaps = [run.tensors for run in runs if any(np.isnan(part).any() for part in run.tensors)]
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        if not _keeps_gaps_from(_RECURRENT, graph, with_gaps):
            raise DataError(f"{first_gap} {original.label} doesn't handle such gaps, {_ADVICE}")


def check_gaps_beside(conversion: Conversion, kind: InputKind, rows: Batch, name: str) -> None:
    """Refuses members that mishandle the gaps in the values of these `rows`, of the file `name`.

    That a graph looks for gaps shows little, since those may be a sequence's. So none may reach
    a layer.
    """
    schema = kind.schema
    gaps_in_numbers = not schema.imputation.keys() <= schema.categories.keys()
    tensors = [run.tensors for run in kind.runs(rows)]
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        is_blind = gaps_in_numbers and not _keeps_gaps_from(_LAYERS, graph, tensors)
        if is_blind or not np.isfinite(original.answers_to(kind, rows)).all():
            raise DataError(
                f"{name} has gaps in {listed(list(schema.imputation))}. {original.label} doesn't "
                f"handle such gaps, {_ADVICE}"
            )


def _keeps_gaps_from(layers: Collection[str], graph: bytes, runs: Sequence[list[Array]]) -> bool:
    """Says whether a graph looks for gaps, and lets none in these runs reach such `layers`."""
    model = onnx.load_from_string(graph)
    nodes = [node for part in walk(model.graph) for node in part.node]
    if not any(_handles_gaps(node) or _compares_with_itself(node) for node in nodes):
        return False
    entering = [node.input[0] for node in model.graph.node if node.op_type in layers]
    if not entering:
        return True
    arriving = chain.from_iterable(values_inside(model, list(dict.fromkeys(entering)), runs))
    return not any(np.isnan(values).any() for values in arriving)


def _compares_with_itself(node: onnx.NodeProto) -> bool:
    """Recognises x != x, which is true only of a gap."""
    return bool(node.op_type == "Equal" and node.input[0] == node.input[1])


def _first_ignored(graph: bytes, schema: Schema, rows: Floats) -> int | None:
    """Finds a column whose gap gets past any imputer, to a step that takes it for a number."""
    model = onnx.load_from_string(graph)
    blind = [node for node in model.graph.node if node.op_type in _COMPARING]
    names = [node.input[0] for node in blind if not _handles_gaps(node)]
    if not names:
        return None
    columns = schema.imputed_columns
    probes = np.repeat(schema.filled(rows[:1])[:, : schema.width], len(columns), axis=0)
    probes[range(len(columns)), columns] = np.nan
    (arriving,) = values_inside(model, names, [input_of(schema).tensors_of_flat(probes)])
    reached = np.any(
        [np.isnan(values.reshape(len(probes), -1)).any(axis=1) for values in arriving], 0
    )
    return columns[int(reached.argmax())] if reached.any() else None


def _handles_gaps(node: onnx.NodeProto) -> bool:
    """Tells whether a step looks for missing values.

    scikit-learn's forests learn a side for each gap, and their converter forgets it.
    CatBoost's trees alone ask whether a value is greater, and always take a gap for the least.
    """
    return node.op_type in ("Imputer", "IsNaN") or any(
        (setting.name == "nodes_missing_value_tracks_true" and any(setting.ints))
        or (setting.name == "nodes_modes" and b"BRANCH_GT" in setting.strings)
        for setting in node.attribute
    )
