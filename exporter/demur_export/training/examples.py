"""Reads DATA as labelled rows, and works out their schema and the task."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from demur.bundle.schema import Input, Schema, WholeNumbers
from demur.errors import DataError, TrainingError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.labelled import Columns, Labelled, read_rows
from demur.files.sources import Source, other_columns
from demur_export.schema.table_columns import MAX_CATEGORIES, row_of
from demur_export.schema.training_data import with_gaps_of
from demur_export.training.columns import FEW, Column, survey, useful
from demur_export.training.doubts import AS_CODES, about_classes, about_feature

TASKS = ("regression", "classification")
_MIN_ROWS = 20
_COUNTED_CLASSES = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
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
) -> Examples:
    if task not in (None, *TASKS):
        raise TrainingError(f"--task is {quoted(task)}. Give regression or classification.")
    if not targets:
        raise TrainingError("Name the column to predict with --target.")
    given = [source.find(name) or name for name in (*targets, *features)]
    if repeated := [name for name in given if given.count(name) > 1]:
        raise TrainingError(f"{quoted(repeated[0])} comes twice among --features and --target.")
    target, *more_targets = survey(source, targets)
    classes = _classes(target, bool(more_targets), task)
    doubts = list(about_classes(target, classes)) if classes else []
    columns = []
    names = features or other_columns(source, [*targets, *filter(None, [time_column])])
    if isinstance(source, Tensors) and any(source.find(n) and source.row_shape(n) for n in names):
        schema = _array_schema(source, names)
    else:
        columns = useful(survey(source, names) if names else [], bool(features))
        schema = _table_schema(columns)
    for doubt in chain(doubts, *map(about_feature, columns)):
        log.warning("%s", doubt)
    try:
        data = read_rows(source, schema, classes, Columns(targets, time=time_column))
    except DataError as error:
        if any(it.name == error.feature and it.words for it in columns):
            raise DataError(f"{error} {AS_CODES}", feature=error.feature) from error
        raise
    if len(data) < _MIN_ROWS:
        raise DataError(f"{source.name} has {len(data)} labelled rows. Training needs {_MIN_ROWS}.")
    if not np.ptp(data.truth, axis=0).all():
        raise DataError(f"A target among {listed(targets)} never varies. Check --target.")
    return Examples(with_gaps_of(schema, data.rows), tuple(targets), classes, data)


def _classes(column: Column, several: bool, task: str | None) -> tuple[str, ...] | None:
    if task == "regression" or (task is None and several):
        return None
    if several:
        raise TrainingError("A classifier has one target. Train a model for each.")
    names = column.categories(gaps={"?"})
    amounts = column.with_unit or column.mostly_numbers
    if task is None and amounts and len(names) > FEW:
        return None  # reading it names the first cell that is no number
    if task is None and column.holds_numbers:
        counted = names == tuple(map(str, range(min(len(names), _COUNTED_CLASSES))))
        classifies = len(names) == 2 or (counted and len(names) > 2)
        if 2 < len(names) <= 2 * _COUNTED_CLASSES:
            log.warning(
                "%s holds only %d different numbers, and is taken for %s. If not, pass --task %s.",
                *(quoted(column.name), len(names), TASKS[classifies], TASKS[not classifies]),
            )
        if not classifies:
            return None
    if len(names) > min(MAX_CATEGORIES, max(_MIN_ROWS, column.cells.total() / 2)):
        raise DataError(
            f"The target {quoted(column.name)} has {len(names):,} different values, too many for "
            "classes. Check --target and --task."
        )
    return names or None


def _array_schema(source: Tensors, names: Sequence[str]) -> Schema:
    if len(names) > 1:
        raise DataError(
            f"{source.name} holds {listed(names)} beside the target. Name the one array to learn "
            "from with --features."
        )
    return Schema(inputs=(Input(name=names[0], dtype="float32", shape=source.row_shape(names[0])),))


def _table_schema(columns: Sequence[Column]) -> Schema:
    """It lets every feature have gaps, until the rows show which do."""
    categories = {own.name: own.common_categories() for own in columns if not own.holds_numbers}
    features = tuple(column.name for column in columns)
    return Schema(
        inputs=(row_of(features),),
        features=features,
        categories=categories,
        whole_numbers=tuple(
            WholeNumbers(start=at, stop=at + 1, low=0, high=len(categories[name]), is_id=True)
            for at, name in enumerate(features)
            if name in categories
        ),
        imputation=dict.fromkeys(features, 0.0),
    )
