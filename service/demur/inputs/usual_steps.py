"""How far a sequence lies from the training sequences, channel by channel, and in its length.

A sequence has many findings, such as each channel's highest value. Each is scored by its rarity
among the training sequences, and the rarest gives the novelty. A distance would not do: real
records hold impossible values, and those would set the scale for every channel.
"""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats
from demur.core.maths.anonymity import crowd, power_of_two, rounded, typical, without_extremes
from demur.core.maths.folds import held_out
from demur.core.ragged import StackedSteps

_STRAY_NEGATIVES = 0.02  # of a channel's values, up to which it still holds amounts
_TAIL = 0.05  # of the sequences, from which a finding's rarity is carried on past its edge
_LEAST_UNIT = 0.03  # of a finding's spread
_RARE = 0.01  # of the sequences, whose novelty is over 1
_LONGER = 0.1  # in logarithms, so by about a tenth
_ROUNDING = 1e-6
# Rarities are in nats. Among real ICU stays, one in a hundred has a finding of 9 or more.
_NEVER_SEEN = 15.0
_SELDOM_SEEN = 9.0
# Past these, a rarity grows only by its logarithm. Sound records hold failed readings, which are
# mostly low, and those mustn't lift a calibrated threshold above a value in another unit.
_SOFT_LIMIT = 30.0
_SOFT_LIMIT_OF_DROPOUTS = 10.0


class OfChannel(IntEnum):
    """The findings that each channel has. Bundles store them in this order."""

    HIGH = 0
    LOW = 1
    LOW_THROUGHOUT = 2  # which stands out even where single low values are common
    JUMP = 3  # from one measured value to the next
    ZEROS = 4  # of a channel of amounts, where they often stand for a failed reading
    NEGATIVE = 5
    FAILED_THROUGHOUT = 6  # no amount is above 0, as where a feed sends -1 for a gap
    NEVER_MEASURED = 7


class OfWhole(IntEnum):
    """The findings of a whole sequence, which follow those of its channels."""

    LONG = 0
    SHORT = 1
    BLANK_STEPS = 2
    SPARSE = 3
    FROZEN = 4  # as where a feed repeats its last step


_OF_DROPOUTS = (OfChannel.LOW, OfChannel.JUMP, OfChannel.ZEROS, OfChannel.NEGATIVE)
_THROUGHOUT = (OfChannel.LOW_THROUGHOUT, OfChannel.FAILED_THROUGHOUT)


class Strangeness(NamedTuple):
    """A sequence's rarest finding."""

    finding: OfChannel | OfWhole
    channel: int | None = None
    step: int | None = None


@dataclass
class ChannelScales:
    """Each channel's usual size. One of amounts is never below 0, and changes by ratios."""

    middles: Floats  # of the sequences' means
    spreads: Floats
    are_amounts: Bools

    def levels(self, values: Floats) -> Floats:
        """Takes logarithms of amounts. One that isn't above 0 becomes a gap."""
        levels = values.copy()
        amounts = values[:, self.are_amounts]
        levels[:, self.are_amounts] = np.log(np.where(amounts > 0, amounts, np.nan))
        return levels

    def findings(self, steps: StackedSteps) -> Floats:
        """Returns (sequences, findings). Higher is stranger, and NaN is one that doesn't apply."""
        values, lengths = steps.values, steps.lengths
        levels = self.levels(values)
        lowest = np.where(self.are_amounts, steps.reduce(np.fmin, values), np.nan)
        zeros = steps.reduce(np.add, (values == 0).astype(np.int64))
        counts = steps.counts(values)
        of_channels = {
            OfChannel.HIGH: steps.reduce(np.fmax, values),
            OfChannel.LOW: -steps.reduce(np.fmin, levels),
            OfChannel.LOW_THROUGHOUT: np.where(
                steps.counts(levels) > 1, -steps.reduce(np.fmax, levels), np.nan
            ),
            OfChannel.JUMP: steps.reduce(np.fmax, abs(_changes(levels, steps))),
            OfChannel.ZEROS: np.where(np.isnan(lowest), np.nan, np.log1p(zeros)),
            OfChannel.NEGATIVE: np.maximum(-lowest, 0) / power_of_two(self.middles),
            OfChannel.FAILED_THROUGHOUT: np.where(
                np.isnan(lowest), np.nan, np.log1p(counts * (steps.counts(levels) == 0))
            ),
            OfChannel.NEVER_MEASURED: np.log1p(lengths[:, None] * (counts == 0)),
        }
        measured = np.count_nonzero(~np.isnan(values), axis=1)
        of_whole = {
            OfWhole.LONG: np.log(lengths),
            OfWhole.SHORT: -np.log(lengths),
            OfWhole.BLANK_STEPS: steps.means((measured == 0).astype(float)),
            # One more full step keeps a very short sequence from standing out.
            OfWhole.SPARSE: np.log(
                (lengths + 1) / (steps.reduce(np.add, measured) / values.shape[1] + 1)
            ),
            OfWhole.FROZEN: np.log1p(_most_repeats(steps)),
        }
        in_order = [of_channels[finding] for finding in OfChannel]
        return np.column_stack([*in_order, *(of_whole[finding] for finding in OfWhole)])


def _changes(levels: Floats, steps: StackedSteps) -> Floats:
    """Returns each value less the last one before it, in the same sequence and channel."""
    places = np.where(np.isnan(levels), -1, np.arange(len(levels))[:, None])
    before = np.full_like(places, -1)
    before[1:] = np.maximum.accumulate(places[:-1], axis=0)
    is_own = before >= steps.starts[steps.owners][:, None]
    return np.where(is_own, levels - np.take_along_axis(levels, before, axis=0), np.nan)


def _most_repeats(steps: StackedSteps) -> Floats:
    """Counts in each sequence the most steps in a row that only repeat the one before them."""
    values, places = steps.values, np.arange(len(steps.values))
    gaps = np.isnan(values)
    repeats = np.zeros(len(values), bool)
    repeats[1:] = ((values[1:] == values[:-1]) | (gaps[1:] & gaps[:-1])).all(axis=1)
    repeats[gaps.all(axis=1)] = repeats[steps.starts] = False
    last_fresh = np.maximum.accumulate(np.where(repeats, 0, places))
    return steps.reduce(np.maximum, (places - last_fresh).astype(float))


class _Tail(NamedTuple):
    """How rare one finding's high values are."""

    edge: float  # that a crowd of sequences reaches
    unit: float  # in which rarity grows by one
    at_edge: float  # the rarity there
    past_edge: float
    soft_limit: float = _SOFT_LIMIT


def _rarities(findings: Floats, tails: Floats) -> Floats:
    edges, units, at_edge, past_edge, limits = tails.T
    rarities = np.where(findings > edges, past_edge, at_edge) + (findings - edges) / units
    excess = np.maximum(rarities - limits, 0)
    return np.asarray(np.fmax(np.minimum(rarities, limits) + np.log1p(excess) / 2, 0))


@dataclass
class UsualSteps(ChannelScales):
    """What the training sequences are like."""

    tails: Floats  # (findings, the fields of a tail)
    usual: Floats  # the rarity whose novelty is 0
    reach: Floats  # from there to 1, where about one sequence in a hundred lies beyond

    def arrays(self) -> dict[str, Array]:
        return {part.name: np.asarray(getattr(self, part.name)) for part in fields(self)}

    def novelties(self, steps: StackedSteps) -> Floats:
        rarest = _rarities(self.findings(steps), self.tails).max(axis=1)
        return np.asarray(np.maximum((rarest - self.usual) / self.reach, 0))

    def strangest(self, steps: StackedSteps) -> list[Strangeness]:
        """Finds each sequence's rarest finding, and the value behind it."""
        rarest = _rarities(self.findings(steps), self.tails).argmax(axis=1)
        sequences = np.split(steps.values, steps.starts[1:])
        return list(map(self._located, rarest.tolist(), sequences))

    def _located(self, place: int, values: Floats) -> Strangeness:
        number, channel = divmod(place, values.shape[1])
        if number >= len(OfChannel):
            return Strangeness(OfWhole(place - len(OfChannel) * values.shape[1]))
        finding, own = OfChannel(number), values[:, channel]
        if finding in _THROUGHOUT or np.isnan(own).all():
            return Strangeness(finding, channel)
        if finding is OfChannel.JUMP:
            step = self._end_of_jump(values, channel)
        elif finding is OfChannel.LOW:
            step = np.nanargmin(self.levels(values)[:, channel])
        else:
            suspicion = {OfChannel.HIGH: own, OfChannel.ZEROS: -abs(own), OfChannel.NEGATIVE: -own}
            step = np.nanargmax(suspicion[finding])
        return Strangeness(finding, channel, int(step))

    def _end_of_jump(self, values: Floats, channel: int) -> np.intp:
        """Of the two values of the largest jump, finds the one that is less like the others."""
        levels = self.levels(np.vstack([values, self.middles]))[:, channel]
        measured = np.flatnonzero(~np.isnan(levels[:-1]))
        first = abs(np.diff(levels[measured])).argmax()
        ends = measured[first : first + 2]
        return np.intp(ends[abs(levels[ends] - np.nanmedian(levels)).argmax()])


# Fitting


def fit_usual_steps(steps: StackedSteps) -> tuple[UsualSteps, Floats]:
    """Returns what is usual, and each sequence's novelty from a fit that left it out."""
    scales = fit_scales(steps)
    findings = scales.findings(steps)
    channels = steps.values.shape[1]

    def rarest(kept: Bools, left_out: Bools) -> Floats:
        return np.asarray(
            _rarities(findings[left_out], _fit_tails(findings[kept], channels)).max(1)
        )

    rarities = held_out(len(findings), rarest)
    # The rarest hundredth may be failed readings, so its start is worked out from the twentieth.
    usual, in_tail = np.round(np.quantile(rarities, [0.5, 1 - _TAIL]), 1)
    reach = in_tail - usual + np.round(np.log(_TAIL / _RARE), 1)
    fitted = UsualSteps(
        **vars(scales), tails=_fit_tails(findings, channels), usual=usual, reach=reach
    )
    return fitted, np.maximum((rarities - usual) / reach, 0)


def fit_scales(steps: StackedSteps) -> ChannelScales:
    """Sums up each channel. Each sequence adds only its mean, however long it is."""
    by_channel = [means[~np.isnan(means)] for means in steps.means(steps.values).T]
    middles = np.array(list(map(typical, by_channel)))
    spreads = np.array([without_extremes(means).std() if len(means) else 0 for means in by_channel])
    measured = np.count_nonzero(~np.isnan(steps.values), axis=0)
    negative = np.count_nonzero(steps.values < 0, axis=0)
    return ChannelScales(
        middles=middles,
        spreads=rounded(spreads, 8 * spreads),
        are_amounts=(middles > 0) & (negative <= _STRAY_NEGATIVES * measured),
    )


def _fit_tails(findings: Floats, channels: int) -> Floats:
    count = len(findings)
    tails = [_fit_tail(values[~np.isnan(values)], count) for values in findings.T]
    for channel in range(channels):  # whose highest values come first
        if np.count_nonzero(~np.isnan(findings[:, channel])) < crowd(count):
            tails[channel] = _Tail(0, np.inf, at_edge=_NEVER_SEEN, past_edge=_NEVER_SEEN)
    for place in range(len(OfChannel) * channels):
        # A channel that never read 0 or less in training has no such failed readings to allow for.
        has_happened = (np.nan_to_num(findings[:, place]) != 0).any()
        if place // channels in _OF_DROPOUTS and has_happened:
            tails[place] = tails[place]._replace(soft_limit=_SOFT_LIMIT_OF_DROPOUTS)
    long = len(OfChannel) * channels + OfWhole.LONG
    tails[long] = _fit_longest(findings[:, long])
    return np.array(tails, float)


def _fit_longest(log_lengths: Floats) -> _Tail:
    """Holds what is longer than the members were trained for, where they may go wrong in any way.

    The longest is stored only if a crowd comes near it. Otherwise a few usual sequences lie past
    the edge, and must not lift a threshold far.
    """
    longest, of_crowd = log_lengths.max(), without_extremes(log_lengths).max()
    if longest - of_crowd <= _LONGER:
        return _Tail(longest + _ROUNDING, unit=_LONGER, at_edge=0, past_edge=_NEVER_SEEN)
    return _Tail(of_crowd + _ROUNDING, unit=_LONGER, at_edge=0, past_edge=_SELDOM_SEEN)


def _fit_tail(values: Floats, count: int) -> _Tail:
    """Takes a finding's tail to be exponential, from where it starts to where a crowd ends."""
    fewest = crowd(count)
    if len(values) < 3 * fewest:
        return _Tail(edge=0, unit=np.inf, at_edge=0, past_edge=0)
    falling = np.sort(without_extremes(values))[::-1]
    in_tail = max(int(_TAIL * len(values)), min(4 * fewest, len(values) - fewest))
    edge, start = falling[fewest - 1], falling[in_tail - 1]
    spread = float(falling.clip(max=edge).std()) if falling[-1] < edge else 0.0
    # Rounding must not put a sequence that is at the edge past it.
    stored_edge = float(rounded(edge + spread / 64, spread)) + _ROUNDING * abs(edge)
    at_edge = round(np.log(count / np.count_nonzero(values >= edge)), 1)
    if edge == start:  # a wall, such as a share's 1, which many reach and hardly any pass
        unit = float(power_of_two(spread or abs(edge)))
        return _Tail(stored_edge, unit, at_edge, past_edge=_NEVER_SEEN)
    unit = max((edge - start) / np.log(in_tail / fewest), _LEAST_UNIT * spread)
    past_edge = round(np.log(count / fewest), 1)
    return _Tail(stored_edge, float(rounded(unit, 8 * unit)), at_edge, past_edge)
