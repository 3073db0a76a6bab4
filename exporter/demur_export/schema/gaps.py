"""A table's missing values. A member gets each filled in, and after the inputs a flag for it."""

from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Input, Schema
from demur.core.maths.anonymity import typical


def with_any_gaps(schema: Schema) -> Schema | None:
    """For reading rows that will show where there are some. None unless it is a table's."""
    if schema.image or any(len(it.shape) > 1 for it in schema.inputs):
        return None
    names = tuple(map(schema.column_name, range(schema.width)))
    counts = {it.start for it in schema.whole_numbers if not it.is_id}
    open_ = (
        name
        for at, name in enumerate(names)
        if at not in counts and schema.input_at(at)[0].dtype == "float32"
    )
    return _changed(schema, names, dict.fromkeys(open_, 0.0))


def with_gaps_of(schema: Schema, rows: Floats) -> Schema:
    """Only where training had gaps, since the members have learnt nothing of any other."""
    fills = {}
    for name, values in zip(schema.features or (), rows.T, strict=False):
        known = values[~np.isnan(values)]
        if len(known) < len(values):
            fills[name] = _typical(known, schema.categories.get(name))
    return _changed(schema, schema.features, fills)


def as_members_take(schema: Schema) -> Schema:
    """The schema of filled rows."""
    inputs = list(schema.inputs)
    if schema.imputation:
        inputs.append(Input(name="gaps", dtype="float32", shape=(len(schema.imputation),)))
    return Schema(inputs=tuple(inputs))


def _changed(schema: Schema, features: tuple[str, ...] | None, fills: dict[str, float]) -> Schema:
    return Schema.model_validate(schema.model_dump() | {"features": features, "imputation": fills})


def _typical(values: Floats, categories: Sequence[str] | None) -> float:
    if categories is None:
        return typical(values)
    return float(np.bincount(values.astype(int), minlength=1)[: len(categories)].argmax())
