"""Trains a bundle from a table: reads, fits, converts, checks and writes it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.bundle import store
from demur.files.sources import open_source
from demur.inputs import input_of
from demur_export.assembly.assemble import ModelDescription, assemble
from demur_export.checks.trial import try_members
from demur_export.conversion.graphs import convert_all
from demur_export.members.opening import require_torch
from demur_export.options import column_names, model_directory
from demur_export.schema import samples
from demur_export.schema.training_data import TrainingData, as_members_take
from demur_export.training.recipe import Factory, Recipe


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    target: str | Sequence[str],
    task: str | None = None,
    features: str | Sequence[str] | None = None,
    method: str = "ensemble",
    members: int | None = None,
    adversarial: float | None = None,
    time_column: str | None = None,
    seed: int = 0,
    model: Factory | None = None,
    decimal: str | None = None,
) -> Path:
    """Trains members from a table, and writes them as the next version of a model.

    An option that takes several names takes a sequence, or one text with commas between them.

    Args:
        data: The labelled rows, as a path, a data frame, or a mapping from names to arrays.
        out: The model's directory, such as `models/NAME`.
        target: The column to predict. Regression may have several.
        task: `"regression"` or `"classification"`. By default the target's values decide.
        features: The columns to learn from. By default, all the others but ids, dates and free
            text.
        method: `"ensemble"`, `"mc-dropout"` or `"bayes-by-backprop"`.
        members: How many members to make, from 2 to 200. By default 5 for an ensemble, and 20 for
            the other methods.
        adversarial: The step of adversarial training by FGSM, as a share of each feature's range,
            such as 0.01. By default there is none.
        time_column: A column of times. The latest rows are then held out for validation, in place
            of random ones.
        seed: Fixes the first weights and the order of the rows. The same seed gives the same
            members.
        model: A function that builds a new PyTorch module from its numbers of inputs and outputs,
            in place of the usual network.
        decimal: The decimal mark of a CSV file, `"."` or `","`, where 1,234 could be read both
            ways.

    Returns:
        The directory of the new version.

    Raises:
        DemurError: An option or the data can't be used, or training fails. Nothing is written
            then.
    """
    destination = model_directory(out)
    recipe = Recipe.checked(method, members, seed, adversarial, model)
    targets = column_names(target, "`target=`")
    columns = column_names(features, "`features=`")
    require_torch("Training needs")
    # These import torch.
    from demur_export.training.examples import read_examples
    from demur_export.training.networks.members import train_members

    source = open_source(data, [*columns, *targets], decimal)
    examples = read_examples(source, targets, columns, task, time_column)

    trained = train_members(examples, recipe)
    schema = examples.schema
    rows = examples.data.rows
    example = schema.filled(samples.example_rows(schema, rows))
    conversion = convert_all(trained.members, as_members_take(schema), example, trained.head, ())
    trial = try_members(conversion, trained.head, schema, rows)

    description = ModelDescription(
        method=recipe.method,
        head_settings=trained.head_settings,
        input_schema=schema,
        targets=examples.targets,
    )
    training = TrainingData(
        source=examples.data.source,
        batch=input_of(schema).from_flat(rows),
        rows=rows,
        targets=rows[:, :0],
    )
    bundle = assemble(description, trial, training, gate=None)
    return store.write(bundle, destination, trial.verify_saved)
