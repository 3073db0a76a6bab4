"""Finds by trial how a member takes sequences: their layout, its mask, and its limits.

Nothing in a network says whether True marks a real step or padding, or whether padding leaks past
its mask. So each form is tried against the member's answer to the same row alone.
"""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.core.ragged import without_gaps
from demur.errors import DataError, ExportError, listed, quoted
from demur_export.checks.verify import worst_miss
from demur_export.conversion.step_feeds import MaskForm, StepsFeed, StepsLayout
from demur_export.members.member import MemberFailedError, Reference

# Booleans come first, since `~mask` means something else for whole numbers.
_MASK_FORMS = (
    MaskForm(real=1, padding=0, dtype="bool"),
    MaskForm(real=0, padding=1, dtype="bool"),
    MaskForm(real=1, padding=0, dtype="float32"),
    MaskForm(real=0, padding=1, dtype="float32"),
    MaskForm(real=1, padding=0, dtype="int64"),
    MaskForm(real=0, padding=1, dtype="int64"),
    MaskForm(real=0, padding=-np.inf, dtype="float32"),  # which is added to attention's scores
)
_FEW_ROWS = 3
_PADDED_ROWS = 24
_NEXT_LENGTHS = 8
_ROUNDING = 2e-5  # of an output's size
_COARSE = 1e-3  # likewise
_FAR = 2.0**24  # beyond any table of ids
_SOURCE_ROWS = 200


@dataclass(frozen=True)
class TrainingSteps:
    """The training sequences, from whose steps rows of any length are made for trials."""

    name: str  # of their file
    channels: tuple[str, ...]
    rows: Sequence[Array]  # each is (steps, channels)

    def __post_init__(self) -> None:
        # An empty one can end the whole process inside the runtime's recurrent layers.
        if not self.lengths[0]:
            row = list(map(len, self.rows)).index(0)
            raise DataError(f"{self.name} row {row} is an empty sequence. Leave it out.")

    @cached_property
    def lengths(self) -> Ints:
        """The rows' lengths, from the shortest up."""
        return np.sort(list(map(len, self.rows)))

    @cached_property
    def usual_length(self) -> int:
        """A middling length, which can't be mistaken for the rows or the channels."""
        telling = self.lengths[(self.lengths > _FEW_ROWS) & (self.lengths != len(self.channels))]
        return int(telling[len(telling) // 2] if len(telling) else self.lengths[-1])

    @cached_property
    def gaps(self) -> tuple[str, ...]:
        """The channels in which some value is missing."""
        has_gaps = np.any([np.isnan(row).any(axis=0) for row in self.rows], axis=0)
        return tuple(name for name, gap in zip(self.channels, has_gaps, strict=True) if gap)

    @property
    def first_gap(self) -> str | None:
        return f"{self.name} has gaps in {listed(self.gaps)}." if self.gaps else None

    @cached_property
    def _whole_steps(self) -> Floats:
        """Some rows one after another, with no gaps."""
        some = self.rows[:: len(self.rows) // _SOURCE_ROWS + 1]
        steps = np.concatenate(some, dtype=float)
        # Infinity is refused once the rows are read, where its place can be named.
        return without_gaps(np.where(np.isinf(steps), np.nan, steps))

    def made(self, rows: int, length: int, dtype: type = np.float32) -> Array:
        """Returns (rows, length, channels) of real values, with no gaps."""
        starts = np.random.default_rng(length).integers(len(self._whole_steps), size=(rows, 1))
        return self._whole_steps.take(starts + np.arange(length), axis=0, mode="wrap").astype(dtype)


@dataclass(frozen=True)
class StepsNeeds:
    """What the trials show of one member."""

    feed: StepsFeed
    fewest: int
    most: int
    ignores_padding: bool


@dataclass(frozen=True)
class StepsTrial:
    """Tries one member on sequences.

    Attributes:
        label: Names the member.
        run: Runs it.
        data: The training sequences.
        beside: One row of each of its other inputs.
    """

    label: str
    run: Reference
    data: TrainingSteps
    beside: Mapping[str, Array]

    def needs(
        self, feed: StepsFeed, ceiling: int, mask_marks: str | None, mask_is_optional: bool
    ) -> StepsNeeds:
        """Completes the `feed` with a layout and a form of mask, or refuses the member.

        No length beyond the `ceiling` is tried. `mask_marks` counts where no trial tells.
        """
        feeds = self.feeds_that_run(feed)
        # With its mask the wrong way round, a member often sees no step at all.
        feeds = list(filter(self._tells_rows_apart, feeds)) or feeds
        fewest, most = self._limits(feeds[0], ceiling)
        unmoved = []
        if feed.mask_input or feed.lengths_input:
            unmoved = self._unmoved_by_padding(feeds, fewest, most)
        chosen = self._choose_mask(unmoved or feeds, mask_marks, mask_is_optional)
        self._require_gaps_handled(chosen)
        self._require_no_ids(chosen)
        self._require_float32_enough(chosen)
        return StepsNeeds(feed=chosen, fewest=fewest, most=most, ignores_padding=bool(unmoved))

    def _answers(self, feed: StepsFeed, steps: Array, lengths: Ints | None = None) -> Floats:
        """Returns (rows, values), or raises where the member does."""
        rows = len(steps)
        beside = {name: np.repeat(row, rows, axis=0) for name, row in self.beside.items()}
        with np.errstate(all="ignore"):
            parts = self.run(feed.values(steps, lengths) | beside)
        if rows > 1 and any(part.shape[:1] != (rows,) for part in parts):
            raise ExportError(
                f"{self.label} returns shape {parts[0].shape} for {rows} sequences, but rows must "
                "come first. Use batch_first=True in sequence layers, and check `outputs=`. If it "
                "returns all the members, give `members_axis=`."
            )
        return np.hstack([part.reshape(rows, -1) for part in parts]).astype(float)

    def _tried(self, feed: StepsFeed, steps: Array, lengths: Ints | None = None) -> Floats | None:
        """Returns the answers, or None if the member fails or gives one that isn't finite."""
        try:
            answers = self._answers(feed, steps, lengths)
        except ExportError:
            return None
        return answers if np.isfinite(answers).all() else None

    @cached_property
    def _usual_rows(self) -> Array:
        return self.data.made(_FEW_ROWS, self.data.usual_length)

    # The layout and the mask

    def feeds_that_run(self, given: StepsFeed) -> list[StepsFeed]:
        """Finds the first layout that the member takes, with each form of mask that it takes."""
        layouts: list[StepsLayout] = ["channels last", "channels first"]
        if len(self.data.channels) == 1:
            layouts.append("no channels")
        forms = _MASK_FORMS if given.mask_input else [None]
        errors = []
        for layout in layouts:
            feeds = []
            for feed in (replace(given, layout=layout, mask_form=form) for form in forms):
                try:
                    self._answers(feed, self._usual_rows)
                    feeds.append(feed)
                except ExportError as error:
                    errors.append(error)
            if feeds:
                return feeds
        # One that isn't the member's own failure shows that it ran.
        for refusal in errors:
            if not isinstance(refusal, MemberFailedError):
                raise refusal
        assert isinstance(errors[0], MemberFailedError)
        raise ExportError(
            f"{errors[0].problem} It was given sequences of {listed(self.data.channels, 8)} from "
            f"{self.data.name}. Check `features=` and `target=`. It must take (rows, steps, "
            "channels) or (rows, channels, steps), a mask as (rows, steps), and lengths as (rows)."
        ) from errors[0]

    def _tells_rows_apart(self, feed: StepsFeed) -> bool:
        answers = self._tried(feed, self._usual_rows)
        return answers is not None and not _are_alike(answers, answers[:1])

    def _unmoved_by_padding(
        self, feeds: list[StepsFeed], fewest: int, most: int
    ) -> list[StepsFeed]:
        """Keeps those under which padding changes nothing, of the first mask type to have any."""
        by_type = groupby(feeds, lambda feed: feed.mask_form and feed.mask_form.dtype)
        for _, of_type in by_type:
            if unmoved := [feed for feed in of_type if self._ignores_padding(feed, fewest, most)]:
                return unmoved
        return []

    def _ignores_padding(self, feed: StepsFeed, fewest: int, most: int) -> bool:
        """Says whether padded rows get the answers that they get alone, whatever pads them."""
        longest = min(max(self.data.usual_length, fewest + _NEXT_LENGTHS), most)
        # The longest come first, as packing wants by default. Short rows leak most.
        lengths = np.rint(np.geomspace(longest, fewest, _PADDED_ROWS)).astype(np.int64)
        steps = self.data.made(_PADDED_ROWS, longest)
        is_real = np.arange(longest) < lengths[:, None]
        with_zeros = self._tried(feed, np.where(is_real[:, :, None], steps, 0), lengths)
        with_values = self._tried(feed, steps, lengths)
        if with_zeros is None or with_values is None or not _are_alike(with_zeros, with_values):
            return False
        alone = [
            self._tried(feed, row[None, :length])
            for row, length in zip(steps, lengths, strict=True)
        ]
        answered = [answers for answers in alone if answers is not None]
        return len(answered) == len(alone) and _are_alike(np.concatenate(answered), with_zeros)

    def _choose_mask(
        self, feeds: list[StepsFeed], mask_marks: str | None, mask_is_optional: bool
    ) -> StepsFeed:
        """Picks which way round the mask is, if both ways are still left."""
        first = feeds[0]
        if not first.mask_form:
            return first
        by_marks = {
            "real" if feed.mask_form.real else "padding": feed
            for feed in reversed(feeds)
            if feed.mask_form and feed.mask_form.dtype == first.mask_form.dtype
        }
        answers = {marks: self._answers(feed, self._usual_rows) for marks, feed in by_marks.items()}
        if len(answers) == 1 or _are_alike(answers["real"], answers["padding"]):
            return first
        if mask_is_optional:
            unmasked = self._tried(replace(first, mask_input=None), self._usual_rows)
            for marks, masked in answers.items():
                if unmasked is not None and _are_alike(masked, unmasked):
                    return by_marks[marks]
        if mask_marks is None:
            raise ExportError(
                f"{self.label} answers with its mask either way round, and no trial shows what "
                'True or 1 marks there. Say it with `mask_marks="real"` or `mask_marks="padding"`.'
            )
        return by_marks[mask_marks]

    # Lengths

    def _limits(self, feed: StepsFeed, ceiling: int) -> tuple[int, int]:
        """Finds the fewest and the most steps, as set by a kernel or by learnt positions."""
        shortest, longest = self.data.lengths[[0, -1]].tolist()
        for length in (shortest, longest):
            self._require_length(feed, length)

        def works(length: int) -> bool:
            return self._tried(feed, self.data.made(1, length)) is not None

        # One step alone proves nothing, since it is broadcast over positions of any length.
        fewest = _last_that_works(range(shortest, 1, -1), works) if shortest > 1 else 1
        if fewest == 2 and works(1):
            fewest = 1
        most = _last_that_works(range(longest, ceiling + 1), works)
        # One row of such a length would fail the whole batch that it is in.
        for start in (fewest, self.data.usual_length):
            for length in range(start, min(start + _NEXT_LENGTHS, most)):
                if not works(length):
                    raise ExportError(
                        f"{self.label} takes {fewest:,} steps and {most:,}, but not {length:,}. It "
                        "must take every length between its limits, so pad or trim them in forward."
                    )
        return fewest, most

    def _require_length(self, feed: StepsFeed, length: int) -> None:
        row = f"a sequence of {length:,} step(s), as {self.data.name} has"
        try:
            answers = self._answers(feed, self.data.made(1, length))
        except MemberFailedError as error:
            raise ExportError(
                f"{self.label} can't take {row}. {error.problem} Cut or drop such rows as in "
                "training, or let it take any length. An ONNX file needs a dynamic axis of steps."
            ) from error
        if not np.isfinite(answers).all():
            raise ExportError(f"{self.label} answers NaN or infinity to {row}. Check its weights.")
        if answers.shape[1] != self._answers(feed, self._usual_rows).shape[1]:
            raise ExportError(
                f"{self.label} returns more values for a longer sequence, and a row has one "
                "answer. Return that of its last real step, and use batch_first=True."
            )

    # Values

    def _require_gaps_handled(self, feed: StepsFeed) -> None:
        """Refuses a member that a gap turns into NaN, which the runtime might then hide."""
        places = list(map(self.data.channels.index, self.data.gaps))
        if not places:
            return
        for where, steps in _gap_patterns(self.data.usual_length):
            rows = self.data.made(len(places) + 1, self.data.usual_length)
            for row, channels in zip(rows, [*places, places], strict=True):
                row[steps, channels] = np.nan
            is_answered = np.isfinite(self._answers(feed, rows)).all(axis=1)
            if not is_answered.all():
                lacking = [*map(quoted, self.data.gaps), "every value"][is_answered.argmin()]
                raise DataError(
                    f"{self.data.name} has gaps, and {self.label} answers NaN when {lacking} is "
                    f"missing in {where}. Fill the gaps inside it, as torch.nan_to_num does, or "
                    "else in the data and in requests."
                )

    def _require_no_ids(self, feed: StepsFeed) -> None:
        """Refuses a look-up with no bounds: the runtime reads id -1 as a table's last row."""
        for place, channel in enumerate(self.data.channels):
            rows = self._usual_rows.copy()
            rows[0, :, place], rows[1, :, place] = _FAR, -_FAR
            try:
                self._answers(feed, rows)
            except MemberFailedError as error:
                raise ExportError(
                    f"{self.label} fails when {quoted(channel)} is out of range, as an id that it "
                    "looks up would be, and one such row would fail a whole batch. Clamp that "
                    "channel in forward."
                ) from error

    def _require_float32_enough(self, feed: StepsFeed) -> None:
        exact = self.data.made(_PADDED_ROWS, self.data.usual_length, np.float64)
        expected = self._answers(feed, exact)
        if not _are_alike(self._answers(feed, exact.astype(np.float32)), expected, _COARSE):
            steps = exact.reshape(-1, exact.shape[2])
            lost = abs(steps - steps.astype(np.float32)).max(axis=0) / (steps.std(axis=0) + 1e-300)
            raise ExportError(
                f"{self.label} gives other answers once its inputs are rounded to the float32 "
                f"precision of a bundle. {quoted(self.data.channels[lost.argmax()])} loses most. "
                "Subtract a fixed offset from it, both in training and in requests."
            )


def _are_alike(answers: Floats, expected: Floats, tolerance: float = _ROUNDING) -> bool:
    return worst_miss(answers, np.broadcast_to(expected, answers.shape), tolerance) is None


def _last_that_works(lengths: range, works: Callable[[int], bool]) -> int:
    """Finds where the lengths stop working. The first is known to work."""
    if works(lengths[-1]):
        return lengths[-1]
    return lengths[bisect.bisect(lengths, False, lo=1, key=lambda length: not works(length)) - 1]


def _gap_patterns(length: int) -> Iterator[tuple[str, slice]]:
    yield "a middle step", slice(length // 2, length // 2 + 1)
    yield "the first step", slice(1)
    yield "the last step", slice(-1, None)
    yield "every step", slice(None)
