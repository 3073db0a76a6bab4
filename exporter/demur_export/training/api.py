"""Training from top to bottom: read, fit, convert, check, write."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.bundle import store
from demur.files.sources import open_source
from demur_export.assembly.assemble import ModelDescription, assemble
from demur_export.checks.trial import try_members
from demur_export.conversion.graphs import convert_all
from demur_export.members.opening import require_torch
from demur_export.options import column_names, model_directory
from demur_export.schema import samples
from demur_export.schema.training_data import TrainingData, as_members_take
from demur_export.training.examples import read_examples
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
    """Trains the next version of the model `out`, and returns its directory.

    `data` is a path, a data frame, or a mapping from names to arrays. `model(inputs, outputs)`
    builds a new PyTorch module, in place of the usual network. The other arguments are the options
    of `demur train`. Raises DemurError, and writes nothing, if it can't.
    """
    destination = model_directory(out)
    recipe = Recipe.checked(method, members, seed, adversarial, model)
    targets, columns = column_names(target, "--target"), column_names(features, "--features")
    require_torch("Training needs")
    source = open_source(data, [*columns, *targets], decimal)
    examples = read_examples(source, targets, columns, task, time_column)

    from demur_export.training.networks.members import train_members

    trained = train_members(examples, recipe)
    schema, rows = examples.schema, examples.data.rows
    example = schema.filled(samples.example_rows(schema, rows))
    conversion = convert_all(trained.members, as_members_take(schema), example, trained.head, ())
    trial = try_members(conversion, trained.head, schema, rows)

    description = ModelDescription(
        method=recipe.method,
        head=trained.head,
        input_schema=schema,
        targets=examples.targets,
        classes=examples.classes,
        noise_variance=trained.noise_variance,
    )
    known = TrainingData(examples.data.source, rows, rows[:, :0])
    return store.write(assemble(description, trial, known, None), destination, trial.verify_saved)
