"""Plans the export of members that take sequences, and perhaps values such as age beside each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.core.names import loose
from demur.errors import ExportError, listed, quoted
from demur.files.input_columns import other_columns
from demur.files.long_table import LongTable
from demur.files.sequences import find_steps
from demur.files.sources import Source
from demur.inputs.sequence import LENGTHS
from demur_export.conversion.value_feeds import Arrangement
from demur_export.inputs.arrangements import ValueColumns, blank_values
from demur_export.inputs.beside import ValuesBeside, offered_inputs, values_among
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan
from demur_export.inputs.sequences import Sequences
from demur_export.inputs.step_trials import TrainingSteps
from demur_export.members.member import GivenMember, InputHint
from demur_export.members.opening import OpenedMembers
from demur_export.schema.scalers import Scaler

_OPTION = "`static_features=`"
_NAME_THE_PADDING = (
    "Name a mask of padding in `mask_input=`, and the rows' lengths in `lengths_input=`."
)
_OF_PADDING = re.compile(r"mask|padding|len(gth)?s?$|^(n|sizes?|counts?|valid|(n|num) ?steps)$")


@dataclass(frozen=True)
class SequencesWithAnyValues(InputFamily):
    """Rows of sequences, which have values too if the members take a further input."""

    sequences: Sequences
    static_features: Sequence[str]

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        return self.sequences.open_data(data, asked)

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        self.sequences.require_named_inputs(opened.members)
        offered = [self._offered(member, source, asked) for member in opened.members]
        if source is None or all(len(hints) < 2 for hints in offered):
            if self.static_features and source:
                raise ExportError(
                    f"{_OPTION} needs members with an input for those values, beside the steps. "
                    "If they are channels, name them in `features=`."
                )
            return self.sequences.plan(opened, source, asked)
        if isinstance(source, LongTable):
            columns = self._constant_columns(source, asked)
            channels = [name for name in _unused(source, asked) if name not in columns.names]
            if not channels:
                raise ExportError(
                    f"No column of {source.name} varies within a sequence, so none is left for "
                    f"the steps. Name their columns in `features=`, and the others in {_OPTION}."
                )
            asked = replace(asked, features=channels)
        else:
            steps = find_steps(source, asked.features, asked.targets).column
            others = other_columns(source, [str(steps), LENGTHS, *asked.targets])
            columns = values_among(source, others, self.static_features, _OPTION)
        sequences = self.sequences
        planner = _BesideSteps(
            opened, source, asked, columns, sequences.head, sequences.outputs, sequences
        )
        return planner.plan(offered)

    def _offered(
        self, member: GivenMember, source: Source | None, asked: DataOptions
    ) -> list[InputHint]:
        """Lists a member's inputs but its mask and lengths, which must never be given an age."""
        named = (self.sequences.given.mask_input, self.sequences.given.lengths_input)
        stated = [*self.static_features, *(item.name for item in asked.shapes)]
        first, *others = member.inputs()
        of_padding = [
            hint
            for hint in others
            if _OF_PADDING.search(loose(hint.name)) and hint.name not in (*named, *stated)
        ]
        if unnamed := [hint.name for hint in of_padding if hint.required]:
            raise ExportError(
                f"{member.label} takes {listed(unnamed)} beside {quoted(first.name)}. "
                f"{_NAME_THE_PADDING} For an input of values, give its width in `input_shape=`."
            )
        hints = [hint for hint in (first, *others) if hint.name not in named]
        hints = [hint for hint in hints if hint not in of_padding]
        return offered_inputs(hints, source, are_chosen=bool(self.static_features))

    def _constant_columns(self, source: LongTable, asked: DataOptions) -> ValueColumns:
        """Takes the named columns, or else those that never vary within a sequence."""
        if self.static_features:
            return ValueColumns(self.static_features, are_chosen=True, option=_OPTION)
        constant = source.constant_columns(_unused(source, asked))
        if constant:
            return ValueColumns(constant, are_chosen=bool(asked.features), option=_OPTION)
        every = _unused(source, replace(asked, features=()))
        constant = source.constant_columns([name for name in every if name not in asked.features])
        if not constant:
            raise ExportError(
                f"The members take an input beside the steps, and no column of {source.name} has "
                f"one value for a whole sequence. {_NAME_THE_PADDING}"
            )
        return ValueColumns(constant, are_chosen=False, option=_OPTION)


def _unused(source: LongTable, asked: DataOptions) -> Sequence[str]:
    """Lists the named features, or else the columns that have no other part to play."""
    taken = [source.sequence_column, source.step_column, *asked.targets]
    return asked.features or other_columns(source, taken)


@dataclass(frozen=True)
class _BesideSteps(ValuesBeside):
    sequences: Sequences

    @cached_property
    def _steps(self) -> TrainingSteps:
        found = find_steps(self.source, self.asked.features, self.asked.targets)
        return TrainingSteps(name=self.source.name, channels=found.channels, rows=list(found.rows))

    def try_out(self, member: GivenMember, arrangement: Arrangement) -> None:
        try:
            self.sequences.try_layouts(member, self._steps, blank_values(arrangement))
        except ExportError as error:
            raise ExportError(f"{error} {self.columns.advice()}") from error

    def plan_main(
        self, arrangements: Sequence[Arrangement], values: Sequence[dict[str, Array]]
    ) -> InputPlan:
        of_channels, _ = self._scalers
        asked = replace(self.asked, scaler=of_channels)
        plan, _ = self.sequences.plan_steps(self.opened, self.source, asked, beside=values)
        return plan

    def first_gap(self) -> str | None:
        return self._steps.first_gap

    def values_scaler(self) -> Scaler | None:
        _, of_values = self._scalers
        return of_values

    @cached_property
    def _scalers(self) -> tuple[Scaler | None, Scaler | None]:
        """Divides the feature scaler between the channels and the values, by name or by size."""
        scaler, channels, values = self.asked.scaler, self._steps.channels, self.columns.names
        if scaler is None:
            return None, None
        if set(map(loose, scaler.names)) & set(map(loose, [*channels, *values])):
            is_value = np.isin(list(map(loose, scaler.names)), list(map(loose, values)))
            return scaler.of_some(~is_value), scaler.of_some(is_value)
        count = len(scaler.mean)
        if count == len(channels) != len(values):
            return scaler, None
        if count == len(values) != len(channels):
            return None, scaler
        raise ExportError(
            f"`feature_scaler=` scales {count} column(s), and a row has the channels "
            f"{listed(channels)} and the values {listed(values)}. Name those that it scales, as "
            f'in {{"mean": {{"{values[0]}": 64, ...}}, "scale": {{"{values[0]}": 17, ...}}}}.'
        )
