"""Reads the labelled rows to train on, and works out their schema and the task."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from demur.bundle.schema import Input, Schema, WholeNumbers
from demur.errors import DataError, TrainingError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.input_columns import other_columns
from demur.files.labelled import Columns, Labelled, read_rows
from demur.files.sources import Source
from demur.inputs import input_of
from demur_export.schema.table_columns import row_of
from demur_export.schema.training_data import with_gaps_of
from demur_export.training.column_profiles import (
    AS_CODES,
    ColumnProfile,
    class_warnings,
    feature_warnings,
    profile_columns,
    useful_columns,
)
from demur_export.training.networks.objective import check_task, classes_of

_MIN_ROWS = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSet:
    """Labelled rows, with the schema that reads them. `classes` is None for regression."""

    schema: Schema
    targets: tuple[str, ...]
    classes: tuple[str, ...] | None
    data: Labelled


def read_examples(
    source: Source,
    targets: Sequence[str],
    features: Sequence[str],
    task: str | None,
    time_column: str | None,
) -> TrainingSet:
    """Reads the rows, and warns of each column that is left out or may be misread."""
    check_task(task)
    if not targets:
        raise TrainingError("Name the column to predict with `target=`.")
    given = [source.find(name) or name for name in (*targets, *features)]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise TrainingError(f"{quoted(repeated[0])} comes twice among `features=` and `target=`.")
    target, *more_targets = profile_columns(source, targets)
    classes = classes_of(target, bool(more_targets), task)
    doubts = list(class_warnings(target, classes)) if classes else []
    columns = []
    names = features or other_columns(source, [*targets, *filter(None, [time_column])])
    if isinstance(source, Tensors) and any(
        source.find(name) and source.row_shape(name) for name in names
    ):
        schema = _array_schema(source, names)
    else:
        columns = useful_columns(profile_columns(source, names) if names else [], bool(features))
        schema = _table_schema(columns)
    for doubt in chain(doubts, *map(feature_warnings, columns)):
        log.warning("%s", doubt)
    try:
        data = read_rows(source, input_of(schema), classes, Columns(targets, time=time_column))
    except DataError as error:
        if any(column.name == error.feature and column.words for column in columns):
            raise DataError(f"{error} {AS_CODES}", feature=error.feature) from error
        raise
    if len(data) < _MIN_ROWS:
        raise DataError(f"{source.name} has {len(data)} labelled rows. Training needs {_MIN_ROWS}.")
    if not np.ptp(data.truth, axis=0).all():
        raise DataError(f"A target among {listed(targets)} never varies. Check `target=`.")
    return TrainingSet(
        schema=with_gaps_of(schema, data.rows), targets=tuple(targets), classes=classes, data=data
    )


def _array_schema(source: Tensors, names: Sequence[str]) -> Schema:
    if len(names) > 1:
        raise DataError(
            f"{source.name} holds {listed(names)} beside the target. Name the one array to learn "
            "from with `features=`."
        )
    return Schema(inputs=(Input(name=names[0], dtype="float32", shape=source.row_shape(names[0])),))


def _table_schema(columns: Sequence[ColumnProfile]) -> Schema:
    """Describes a table's row. Every feature may have gaps, until the rows show which do."""
    categories = {
        column.name: column.common_categories() for column in columns if not column.holds_numbers
    }
    features = tuple(column.name for column in columns)
    return Schema(
        inputs=(row_of(features),),
        features=features,
        categories=categories,
        whole_numbers=tuple(
            WholeNumbers(start=index, stop=index + 1, low=0, high=len(categories[name]), is_id=True)
            for index, name in enumerate(features)
            if name in categories
        ),
        imputation=dict.fromkeys(features, 0.0),
    )
