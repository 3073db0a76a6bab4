"""Plans the export of members that take sequences of varying length."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle import repository
from demur.bundle.manifest_file import read_manifest
from demur.bundle.schema import Input, Schema, Steps
from demur.core.batch import Batch
from demur.core.instances import frame_columns
from demur.errors import ExportError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.long_table import EXPORTED_SEQUENCE
from demur.files.sequences import LongForm, find_steps, is_ragged, numbered_channels, open_sequences
from demur.files.sources import Source, open_source
from demur.heads.head import HeadType
from demur.inputs.sequence import SequenceInput
from demur_export.assembly.steps_likeness import add_steps_likeness
from demur_export.conversion.step_feeds import MemberOfSteps, StepsFeed
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan
from demur_export.inputs.step_trials import StepsNeeds, StepsTrial, TrainingSteps
from demur_export.members.member import GivenMember, InputHint, Member
from demur_export.members.opening import OpenedMembers
from demur_export.schema.output_names import check_saved_order
from demur_export.schema.training_data import read_training_data

_LEAST_CEILING = 1024  # steps. Members are checked at their limit, and attention costs its square.
_HEADROOM = 2  # times the longest training sequence
_ROWS_AT_ONCE = 256
_MASK_MARKS = ("real", "padding")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SequenceOptions:
    """The options of `export` that concern sequences, as they were given."""

    sequence_column: str | None
    step_column: str | None
    mask_input: str | None
    lengths_input: str | None
    mask_marks: str | None

    @property
    def are_set(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Sequences(InputFamily):
    """Rows that are sequences of steps. The members are tried for their `head`'s `outputs`."""

    given: SequenceOptions
    head: HeadType
    outputs: Sequence[str]
    destination: Path  # the model's directory

    @classmethod
    def asked_for(
        cls,
        given: SequenceOptions,
        data: Any,
        head: HeadType,
        outputs: Sequence[str],
        destination: Path,
    ) -> "Sequences | None":
        """Returns the family if the options, or else the data's lengths or gaps, call for it."""
        if given.mask_marks and (given.mask_marks not in _MASK_MARKS or not given.mask_input):
            raise ExportError(
                f"`mask_marks=` is {quoted(given.mask_marks)}. Give real or padding, and name the "
                "mask in `mask_input=`."
            )
        is_asked_for = given.are_set or is_ragged(data) or _has_gaps_in_steps(data)
        return cls(given, head, outputs, destination) if is_asked_for else None

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        sequence_column, step_column = self.given.sequence_column, self.given.step_column
        expected = [*asked.features, *asked.targets, *filter(None, [sequence_column, step_column])]
        source = open_source(data, expected, asked.decimal)
        return open_sequences(source, sequence_column, step_column)

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        if source is None:
            raise ExportError(
                "Sequences of varying length need `data=`, which shows their channels, their gaps "
                "and their lengths."
            )
        if asked.shapes:
            raise ExportError("The data gives the sequences' shape, so leave out `input_shape=`.")
        plan, data = self.plan_steps(opened, source, asked, beside=[{}] * len(opened.members))
        training = read_training_data(source, plan.schemas[0], asked.targets, asked.needs_truth)
        return replace(plan, training=replace(training, first_gap=data.first_gap))

    def plan_steps(
        self,
        opened: OpenedMembers,
        source: Source,
        asked: DataOptions,
        beside: Sequence[Mapping[str, Array]],
    ) -> tuple[InputPlan, TrainingSteps]:
        """Plans all but the training rows. `beside` has a row of each member's other inputs."""
        names = [*asked.features, *asked.targets]
        if repeated := [name for name in asked.features if names.count(name) > 1]:
            raise ExportError(f"{quoted(repeated[0])} comes twice among `features=` and `target=`.")
        found = find_steps(source, asked.features, asked.targets)
        data = TrainingSteps(
            name=source.name, channels=self._named(found.channels), rows=list(found.rows)
        )
        check_saved_order("`features=`", data.channels, opened.name_lists)
        self.require_named_inputs(opened.members)
        needs = [
            self._needs_of(member, data, asked, others)
            for member, others in zip(opened.members, beside, strict=True)
        ]
        long_form = self._long_form()
        settings = Steps(
            channels=data.channels,
            gaps=data.gaps,
            padded=all(need.ignores_padding for need in needs),
            fewest=max(need.fewest for need in needs),
            most=min(need.most for need in needs),
            sequence_column=long_form.sequence_column,
            step_column=long_form.step_column,
        )
        self._note_leak(opened.members, needs)
        item = Input(
            name=found.column or needs[0].feed.steps_input,
            dtype="float32",
            shape=(data.usual_length, len(data.channels)),
            steps_axis=0,
        )
        schema = Schema(inputs=(item,), steps=settings)

        def adapt(member: Member, place: int) -> Member:
            others = [hint for hint in member.inputs() if hint.name in beside[place]]
            return MemberOfSteps(member, needs[place].feed, settings.padded, others)

        probes = _probes(SequenceInput(schema), data)
        plan = InputPlan(
            members=opened.members,
            schemas=[schema],
            training=None,
            probes=probes,
            scaling=needs[0].feed.scaling,
            adapt=adapt,
            add_likeness=add_steps_likeness,
        )
        return plan, data

    def require_named_inputs(self, members: Sequence[Member]) -> None:
        """Refuses the name of a mask or of lengths that no member takes."""
        taken = list(dict.fromkeys(hint.name for member in members for hint in member.inputs()))
        given = self.given
        named = {"`mask_input=`": given.mask_input, "`lengths_input=`": given.lengths_input}
        for option, name in named.items():
            if name and name not in taken:
                raise ExportError(
                    f"{option} is {quoted(name)}, and the members take {listed(taken)}."
                )
        if given.mask_input and given.mask_input == given.lengths_input:
            raise ExportError("`mask_input=` and `lengths_input=` name the same input. Give one.")

    def _long_form(self) -> LongForm:
        """Names the columns that the model's files have, and that live steps may hold.

        Retraining on arrays or on a journal's export changes neither, so those keep the last names.
        """
        given = LongForm(self.given.sequence_column, self.given.step_column)
        names_its_own = given.sequence_column not in (None, EXPORTED_SEQUENCE)
        earlier = None if names_its_own else self._earlier_steps()
        return LongForm(earlier.sequence_column, earlier.step_column) if earlier else given

    def _named(self, channels: tuple[str, ...]) -> tuple[str, ...]:
        """Gives channels with no names those that the model's callers already send."""
        earlier = self._earlier_steps() if channels == numbered_channels(len(channels)) else None
        return earlier.channels if earlier and len(earlier.channels) == len(channels) else channels

    def _earlier_steps(self) -> Steps | None:
        if not repository.versions(self.destination):
            return None
        return read_manifest(repository.highest(self.destination)).input_schema.steps

    def _needs_of(
        self,
        member: GivenMember,
        data: TrainingSteps,
        asked: DataOptions,
        beside: Mapping[str, Array],
    ) -> StepsNeeds:
        scaling = None
        if scaler := asked.scaler:
            # An array's channels have no names of their own, which the scaler's could match.
            shared = set(scaler.names) & set(data.channels)
            has_names = asked.features or self.given.sequence_column or shared
            scaling = (scaler if has_names else replace(scaler, names=())).over(
                data.channels, "channels"
            )
        feed = replace(self._feed_of(member, data, beside), scaling=scaling)
        trial = StepsTrial(member.label, member.runner(self.head, self.outputs), data, beside)
        ceiling = max(_LEAST_CEILING, 1 << (_HEADROOM * int(data.lengths[-1]) - 1).bit_length())
        optional = [hint.name for hint in member.inputs() if not hint.required]
        return trial.needs(feed, ceiling, self.given.mask_marks, feed.mask_input in optional)

    def try_layouts(
        self, member: GivenMember, data: TrainingSteps, beside: Mapping[str, Array]
    ) -> None:
        """Refuses a member that takes the steps in no layout, with these inputs `beside` them."""
        trial = StepsTrial(member.label, member.runner(self.head, self.outputs), data, beside)
        trial.feeds_that_run(self._feed_of(member, data, beside))

    def _feed_of(self, member: Member, data: TrainingSteps, beside: Collection[str]) -> StepsFeed:
        """Names the member's inputs for the steps, the lengths and the mask."""
        hints = {hint.name: hint for hint in member.inputs() if hint.name not in beside}
        mask = hints.pop(self.given.mask_input or "", None)
        lengths = hints.pop(self.given.lengths_input or "", None)
        return StepsFeed(
            steps_input=_steps_input(member.label, list(hints.values()), data),
            layout="channels last",
            scaling=None,
            lengths_input=lengths.name if lengths else None,
            mask_input=mask.name if mask else None,
        )

    def _note_leak(self, members: Sequence[Member], needs: Sequence[StepsNeeds]) -> None:
        pairs = zip(members, needs, strict=True)
        leaking = [member.label for member, need in pairs if not need.ignores_padding]
        if leaking and (self.given.mask_input or self.given.lengths_input):
            log.info(
                "Padding would change the answers of %s, so only rows of one length run together.",
                ", ".join(leaking),
            )


def _has_gaps_in_steps(data: Any) -> bool:
    """Recognises arrays of one length with gaps, which a model of one shape couldn't take."""
    is_table_file = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() != ".npz"
    if data is None or is_table_file or frame_columns(data):
        return False
    source = open_source(data)
    assert isinstance(source, Tensors)
    arrays = [name for name in source.columns if len(source.row_shape(name)) == 2]
    if len(arrays) != 1:
        return False
    return any(np.isnan(part.numbers).any() for part in source.chunks(arrays, rows=_ROWS_AT_ONCE))


def _steps_input(label: str, hints: Sequence[InputHint], data: TrainingSteps) -> str:
    """Names the input that takes the steps, among those that are no mask and no lengths."""
    if not hints:
        raise ExportError(f"{label} has no input left for the steps, beside its mask and lengths.")
    steps, *others = [hint for hint in hints if hint.required] or hints[:1]
    if others:
        raise ExportError(
            f"{label} takes {listed([hint.name for hint in others])} beside {quoted(steps.name)}. "
            "Name a mask of padding in `mask_input=`, and the rows' lengths in `lengths_input=`."
        )
    if steps.dtype not in (None, "float32"):
        raise ExportError(
            f"{label} takes ids in {quoted(steps.name)}, and the steps of a sequence are floats. "
            "Cast and clamp them in forward."
        )
    if steps.shape and data.lengths[0] < data.lengths[-1]:
        raise ExportError(
            f"{label} has its steps frozen, since it takes only rows of shape {list(steps.shape)}. "
            "Export it again with a dynamic axis of steps (in PyTorch, dynamic_shapes)."
        )
    return steps.name


def _probes(kind: SequenceInput, data: TrainingSteps) -> Batch:
    """Makes rows at and near the limits and beyond the training lengths, and rows with gaps."""
    fewest, most = kind.settings.fewest, kind.settings.most
    usual, longest = data.usual_length, int(data.lengths[-1])
    wanted = [fewest, fewest + 1, fewest + 2, fewest + 3, longest, longest + 1, 2 * longest, most]
    rows = [data.made(1, length)[0] for length in np.unique(np.minimum(wanted, most)).tolist()]
    if data.gaps:
        may_have_gaps = np.isin(data.channels, data.gaps)
        blank, blank_ends = data.made(2, usual)
        blank[:, may_have_gaps] = blank_ends[0, may_have_gaps] = np.nan
        blank_ends[-1, may_have_gaps] = np.nan
        rows += [blank, blank_ends]
    return kind.batch_of(rows)
