"""Takes opened members to a bundle on disk: converts, checks, assembles and writes them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from demur.arrays import Floats
from demur.bundle import store
from demur.bundle.schema import Schema
from demur.bundle.store import Bundle
from demur.errors import ExportError
from demur.files.sources import Source
from demur.heads.head import ExportChoices, HeadType, OutputNames
from demur.inputs import input_of
from demur_export.assembly.assemble import ModelDescription, assemble
from demur_export.assembly.training_fit import (
    checked_on_labels,
    unused_refusal,
    without_given_scalers,
)
from demur_export.checks.missing_values import check_gaps, check_gaps_in_steps
from demur_export.checks.trial import Trial, try_members, try_on_varied_rows
from demur_export.checks.values_beside import checked_values
from demur_export.conversion.graphs import Conversion, in_target_units
from demur_export.conversion.plan import ConversionPlan, Method
from demur_export.inputs.family import DataOptions, InputPlan
from demur_export.members.opening import OpenedMembers
from demur_export.schema import output_names
from demur_export.schema.output_names import check_saved_order
from demur_export.schema.scalers import Scaler
from demur_export.schema.training_data import TrainingData, read_training_data, target_width
from demur_export.schema.varied_rows import VariedRows


@dataclass(frozen=True)
class ExportJob(ABC):
    """One export, once its options are read and its inputs are planned."""

    opened: OpenedMembers
    source: Source | None
    asked: DataOptions
    inputs: InputPlan
    method: Method
    head: HeadType
    choices: ExportChoices
    outputs: Sequence[str]
    given_names: OutputNames
    target_scaler: Scaler | None
    thresholds: Mapping[str, Any] | None

    def write(self, destination: Path) -> Path:
        """Writes the model's next version, and returns its directory."""
        schema, conversion = self._converted()
        training = self.inputs.training
        if schema.beside and training:
            schema = checked_values(conversion, input_of(schema), training)
        if self.source and schema.whole_numbers:  # read again, now that the ids' ranges are known
            asked = self.asked
            training = read_training_data(self.source, schema, asked.targets, asked.needs_truth)
        named = self._named_outputs(conversion, schema)
        if self.target_scaler:
            scaling = self.target_scaler.over_targets(named.targets)
            conversion = in_target_units(conversion, self.head, scaling)
        self._require_data_for_float64(conversion)
        trial = self._tried(conversion, schema, training)
        description = ModelDescription(
            method=self.method.name,
            head_settings=self.head.exported_settings(named, self.choices),
            input_schema=schema,
            targets=named.targets,
        )
        files, add_likeness = self.inputs.files, self.inputs.add_likeness
        bundle = assemble(description, trial, training, self.thresholds, files, add_likeness)
        return store.write(self._checked_on_labels(bundle, trial), destination, trial.verify_saved)

    @abstractmethod
    def _converted(self) -> tuple[Schema, Conversion]:
        """Converts the members, and refuses those that mishandle the data's gaps."""

    @abstractmethod
    def _tried(
        self, conversion: Conversion, schema: Schema, training: TrainingData | None
    ) -> Trial:
        """Checks the graphs against the originals."""

    def _scalings(self, schema: Schema) -> list[Floats | None]:
        """Returns what the feature scaler does to each part of a row."""
        if schema.beside:
            return [self.inputs.values_scaling, self.inputs.scaling]
        return [self.inputs.scaling]

    @property
    def _plan(self) -> ConversionPlan:
        return ConversionPlan(
            method=self.method,
            head=self.head,
            outputs=self.outputs,
            classes=self.given_names.classes,
            scaler=self.asked.scaler,
            by_column=self.inputs.by_column,
        )

    @property
    def _are_separate(self) -> bool:
        """Whether each member was given as such, and not made from one network."""
        return self.method.name == "ensemble"

    @property
    def _truth_width(self) -> int | None:
        return target_width(self.source, self.asked.targets) if self.source else None

    def _named_outputs(self, conversion: Conversion, schema: Schema) -> OutputNames:
        """Names the targets and the classes, and checks those against checkpoints and data."""
        given = self.given_names._replace(classes=tuple(conversion.classes))
        output_names.require_distinct(given)
        named = self.head.name_outputs(len(conversion.originals[0].order), given)
        check_saved_order("`features=`", schema.features, self.opened.name_lists)
        check_saved_order("`classes=`", named.classes, self.opened.name_lists)
        check_saved_order("`target=`", named.targets, self.opened.name_lists)
        if self._truth_width is not None:
            self.head.check_truth_width(self._truth_width, self.asked.targets, named)
        return named

    def _require_data_for_float64(self, conversion: Conversion) -> None:
        takes_float64 = any(original.takes_float64 for original in conversion.originals)
        if self.thresholds and not self.inputs.training and takes_float64:
            raise ExportError(
                "The members take float64, and a bundle rounds inputs to float32, a precision of 7 "
                "digits. With `gate=`, give `data=` too, to show that this doesn't change their "
                "answers."
            )

    def _checked_on_labels(self, bundle: Bundle, trial: Trial) -> Bundle:
        """Compares the bundle's answers with the targets, where the data holds them."""
        unused = without_given_scalers(
            self.opened.unused,
            scales_features=bool(self.asked.scaler),
            scales_targets=bool(self.target_scaler),
        )
        if self.source and self._truth_width:
            targets, scalings = self.asked.targets, self._scalings(bundle.manifest.input_schema)
            return checked_on_labels(bundle, trial, self.source, targets, unused, scalings)
        if unused:
            raise unused_refusal(
                unused, "Or give labelled `data=` with `target=`, to show the fit."
            )
        return bundle


class _FixedRowsJob(ExportJob):
    """Works on flat rows, which all have one size."""

    def _converted(self) -> tuple[Schema, Conversion]:
        inputs, training = self.inputs, self.inputs.training
        if inputs.adapt and training:
            (schema,) = inputs.schemas
            return schema, self._plan.convert_beside(inputs.members, schema, training, inputs.adapt)
        schema, conversion = self._plan.convert(inputs.members, inputs.schemas, training)
        if training and training.first_gap:
            check_gaps(conversion, schema, training.rows, training.first_gap)
        return schema, conversion

    def _tried(
        self, conversion: Conversion, schema: Schema, training: TrainingData | None
    ) -> Trial:
        rows = training.rows if training else None
        return try_members(conversion, self.head, schema, rows, separate=self._are_separate)

    def _scalings(self, schema: Schema) -> list[Floats | None]:
        if self.asked.scaler and not schema.beside:
            return [self.asked.scaler.over_inputs(schema)]
        return super()._scalings(schema)


class _VariedRowsJob(ExportJob):
    """Works on whole rows of many sizes, which the original members answer one by one."""

    @cached_property
    def _rows(self) -> VariedRows:
        inputs = self.inputs
        kind = input_of(inputs.schemas[0])
        kind.load(inputs.files)
        training = inputs.training.batch if inputs.training else None
        return VariedRows.of(kind, training, inputs.probes)

    def _converted(self) -> tuple[Schema, Conversion]:
        inputs, training = self.inputs, self.inputs.training
        conversion = self._plan.convert_varied(inputs.members, self._rows, inputs.adapt)
        if training and training.first_gap:
            check_gaps_in_steps(conversion, self._rows, training.first_gap)
        return self._rows.kind.schema, conversion

    def _tried(
        self, conversion: Conversion, schema: Schema, training: TrainingData | None
    ) -> Trial:
        return try_on_varied_rows(conversion, self.head, self._rows, self._are_separate)


def job_for(inputs: InputPlan) -> type[ExportJob]:
    """Picks the form of export that suits the planned inputs."""
    return _VariedRowsJob if input_of(inputs.schemas[0]).rows_vary else _FixedRowsJob
