"""Refuses to pass gaps to members that don't handle them."""

import numpy as np
import onnx

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.engine.graphs import walk
from demur.errors import DataError
from demur_export.conversion.graphs import Conversion

_ROWS_A_COLUMN = 3


def check_gaps(conversion: Conversion, schema: Schema, rows: Floats, first_gap: str) -> None:
    """A finite answer isn't enough: some layers turn NaN into a number that means nothing."""
    columns = schema.imputed_columns
    tried = np.concatenate([rows[np.isnan(rows[:, at])][:_ROWS_A_COLUMN] for at in columns])
    numbers = not schema.imputation.keys() <= schema.categories.keys()
    for graph, original in zip(conversion.graphs, conversion.originals, strict=True):
        parts = walk(onnx.load_from_string(graph).graph)
        looks = any(_handles_gaps(node) for it in parts for node in it.node)
        if (numbers and not looks) or not np.isfinite(original(schema.filled(tried))).all():
            raise DataError(
                f"{first_gap} {original.label} doesn't handle such gaps, as boosted trees, "
                "imputers and torch.nan_to_num do. Fill them inside it, or in the data and in "
                "requests."
            )


def _handles_gaps(node: onnx.NodeProto) -> bool:
    """scikit-learn's forests learn a side for each gap, and their converter forgets it.

    CatBoost's trees alone ask whether a value is greater, and always take a gap for the least.
    """
    return node.op_type in ("Imputer", "IsNaN") or any(
        (it.name == "nodes_missing_value_tracks_true" and any(it.ints))
        or (it.name == "nodes_modes" and b"BRANCH_GT" in it.strings)
        for it in node.attribute
    )
