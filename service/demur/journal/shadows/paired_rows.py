"""Reads the rows of a challenge, and scores both versions' answers by their outcomes."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from demur.arrays import Bools, Floats, Ints
from demur.core.context import MAX_KEYS, Context, is_iso_date, meaning_of, time_key
from demur.core.maths.dependence import Dependence, Grouping, labels_of
from demur.core.maths.paired import Links, Ratio
from demur.core.names import loose
from demur.core.replies import ACTED_ON, Prediction
from demur.heads.fields import Truth
from demur.holdout.missing_outcomes import AnsweredRows, Said
from demur.journal import answers, contexts, stored_answers
from demur.journal.shadows import shadow_answers
from demur.journal.shadows.challenges import Challenge
from demur.journal.shadows.measures import Measure
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_answers import Portion
from demur.journal.stored_forms import StoredReply
from demur.journal.versions import Version
from demur.pipeline.second_opinion import differ

# The first so many are compared, which takes about 150 bytes for each.
MOST_ROWS = 5_000_000

_ANSWERS_AT_ONCE = 500
_NO_VALUE = 0  # in a column of hashes


class PairedRow(NamedTuple):
    """One row that both versions answered."""

    answer: int
    live: Prediction
    shadow: Prediction
    context: Context
    truth: Truth | None


@dataclass(frozen=True)
class VersionScores:
    """How one version did on each row. Rows without an outcome are trials of nothing."""

    measured: Ratio
    acts: Bools
    acts_rightly: Bools

    def take(self, rows: Ints) -> "VersionScores":
        return VersionScores(self.measured.take(rows), self.acts[rows], self.acts_rightly[rows])


@dataclass(frozen=True)
class ScoredRows:
    """A challenge's rows as columns, up to the last answer that has any outcome."""

    live: VersionScores
    shadow: VersionScores
    answered: AnsweredRows  # by the live version
    differs: Bools
    subgroups: Ints  # by the live version's numbers
    links: Links

    def __len__(self) -> int:
        return len(self.answered)

    def take(self, rows: Ints) -> "ScoredRows":
        return ScoredRows(
            live=self.live.take(rows),
            shadow=self.shadow.take(rows),
            answered=self.answered.take(rows),
            differs=self.differs[rows],
            subgroups=self.subgroups[rows],
            links=self.links.take(rows),
        )


def read(database: Database, challenge: Challenge) -> Iterator[PairedRow]:
    """Yields the rows that the shadow has answered, in order, as far as any have an outcome."""
    table = sql_tables.answers
    has_outcome = sa.exists().where(sql_tables.outcomes.c.answer == table.c.key)
    keys = sa.select(table.c.key).where(table.c.key <= challenge.done_to)
    with database.transaction() as connection:
        judged = keys.where(*challenge.answers_after(challenge.after_answer), has_outcome)
        last = connection.scalar(judged.order_by(table.c.key.desc()).limit(1)) or 0
    after = challenge.after_answer
    while after < last:
        page = keys.where(*challenge.answers_after(after), table.c.key <= last)
        with database.transaction() as connection:
            page_keys = connection.scalars(page.order_by(table.c.key).limit(_ANSWERS_AT_ONCE)).all()
            portions = list(stored_answers.portions(connection, page_keys))
        for portion in portions:
            yield from _rows_in(database, challenge, portion)
        after = page_keys[-1] if page_keys else last


def _rows_in(database: Database, challenge: Challenge, portion: Portion) -> Iterator[PairedRow]:
    outcomes = sql_tables.outcomes
    with database.transaction() as connection:
        with stored_answers.reading(connection, portion) as by_key:
            replies = {key: answer.reply for key, answer in by_key.items()}
        shadows = shadow_answers.of_answers(connection, challenge.key, portion.keys)
        row_contexts = contexts.of_answers(connection, portion.keys)
        query = sa.select(*outcomes.c["answer", "position", "value"])
        known = connection.execute(query.where(outcomes.c.answer.in_(portion.keys)))
        truths = {(key, position): msgspec.json.decode(value) for key, position, value in known}
    for key in sorted(replies.keys() & shadows.keys()):
        of_shadow = shadow_answers.undecoded(shadows[key])
        for position, live in StoredReply(replies[key]).predictions():
            if of_shadow[position] != answers.REMOVED:
                yield PairedRow(
                    answer=key,
                    live=live,
                    shadow=answers.decode_prediction(of_shadow[position]),
                    context=row_contexts.get((key, position), {}),
                    truth=truths.get((key, position)),
                )


class Scorer:
    """Gathers rows into `ScoredRows`, in packed arrays, since there may be millions."""

    def __init__(self, live: Version, shadow: Version, measure: Measure) -> None:
        self._live = live
        self._live_scores = _ScoreColumns(live, measure)
        self._shadow_scores = _ScoreColumns(shadow, measure)
        self._groups = _GroupColumns(live, shadow)
        self._answers: list[str] = []
        self._numbers = array("d")
        self._differs = array("b")
        self._subgroups = array("i")

    def add(self, row: PairedRow) -> None:
        self._live_scores.add(row.live, row)
        self._shadow_scores.add(row.shadow, row)
        self._groups.add(row)
        said = Said.of(row.live)
        self._answers.append(sys.intern(said.answer))
        # An answer's key stands for both times, of which only the order is needed.
        outcome_at = np.nan if row.truth is None else row.answer
        self._numbers.extend((row.answer, outcome_at, said.decision, said.forecast, said.variance))
        self._differs.append(differ(self._live.rule, row.live, row.shadow))
        self._subgroups.extend(self._live.subgroups.of([row.context], 1).tolist())

    def scored(self) -> ScoredRows:
        links = self._groups.links()
        columns = np.asarray(self._numbers).reshape(-1, 5).T
        answered_at, outcome_at, decisions, forecasts, variances = columns
        answered = AnsweredRows(
            answered_at=answered_at,
            outcome_at=outcome_at,
            versions=np.zeros(len(decisions), int),
            decisions=decisions.astype(int),
            answers=np.array(self._answers, object),
            forecasts=forecasts,
            variances=variances,
            groupings=[way.labels for way in (*links.known.groupings, *links.suspected)],
        )
        return ScoredRows(
            live=self._live_scores.scores(),
            shadow=self._shadow_scores.scores(),
            answered=answered,
            differs=np.array(self._differs, bool),
            subgroups=np.array(self._subgroups),
            links=links,
        )


class _ScoreColumns:
    def __init__(self, version: Version, measure: Measure) -> None:
        self._version = version
        self._measure = measure
        self._amounts = array("d")  # NaN for a row that is no trial
        self._acts = array("b")
        self._acts_rightly = array("b")

    def add(self, prediction: Prediction, row: PairedRow) -> None:
        amount, acts_rightly = None, False
        if row.truth is not None:
            amount = self._measure.amount(self._version, prediction, row.truth, row.context)
            acts_rightly = self._measure.acts_rightly(prediction, row.truth, row.context)
        self._amounts.append(np.nan if amount is None else amount)
        self._acts.append(prediction.before_stops in ACTED_ON)
        self._acts_rightly.append(acts_rightly)

    def scores(self) -> VersionScores:
        amounts: Floats = np.array(self._amounts)
        trials = ~np.isnan(amounts)
        return VersionScores(
            measured=Ratio(np.where(trials, amounts, 0.0), trials),
            acts=np.array(self._acts, bool),
            acts_rightly=np.array(self._acts_rightly, bool),
        )


class _GroupColumns:
    """Finds out which rows go together, from their context and their requests.

    Rows count together by the columns that either version was calibrated with, and by any key
    that holds dates if neither has a time column. Rows that lack such a key count together by
    request. Every other key is a suspected grouping. So is the request, and so is the live
    version's answer, which is the same for a row that is sent again.
    """

    def __init__(self, *compared: Version) -> None:
        fits = [version.manifest.calibration for version in compared]
        calibrations = [calibration for calibration in fits if calibration]
        self._gap = max((calibration.gap for calibration in calibrations), default=0)
        # By each key's loose spelling, whether its times stand for their days.
        self._times = {loose(one.time_column): one.daily for one in calibrations if one.time_column}
        groups = [loose(column) for one in calibrations for column in one.group_columns]
        self._calibrated = list(dict.fromkeys([*self._times, *groups]))
        self._amounts = {loose(key) for version in compared for key in version.manifest.amounts}
        self._requests = array("q")
        self._answers = array("q")
        self._hashes: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._dated: set[str] = set()

    def add(self, row: PairedRow) -> None:
        for key, value in row.context.items():
            name = loose(key)
            is_one_too_many = name not in self._hashes and len(self._hashes) >= 2 * MAX_KEYS
            if name in self._amounts or (is_one_too_many and name not in self._calibrated):
                continue
            if name in self._times:
                group = time_key(value, daily=self._times[name])
            elif is_iso_date(value):
                group = time_key(value, daily=True)
                self._dated.add(name)
            else:
                group = meaning_of(value)
            self._padded(name).append(hash(group))
        self._requests.append(row.answer)
        self._answers.append(hash(str((row.live.mean, row.live.total_variance))))

    def links(self) -> Links:
        requests = np.array(self._requests, np.int64)
        known = [self._grouping(name, requests) for name in self._calibrated]
        if not self._times:
            days = [self._grouping(name, requests) for name in self._dated - {*self._calibrated}]
            # A date of birth has more values than the date on which a row was asked.
            known += sorted(days, key=lambda grouping: grouping.labels.max())[:1]
            if self._gap and not days:  # the lines of its file stood for times
                known.append(Grouping(labels_of(requests), self._gap))
        others = set(self._hashes) - {grouping.column for grouping in known}
        suspected = [Grouping(self._grouping(name, requests).labels) for name in others]
        suspected += [Grouping(labels_of(keys)) for keys in (requests, np.array(self._answers))]
        return Links(Dependence(len(requests), tuple(known)), suspected)

    def _padded(self, name: str) -> "array[int]":
        """Returns a key's column, with a place for each earlier row that lacked the key."""
        hashes = self._hashes[name]
        hashes.extend([_NO_VALUE] * (len(self._requests) - len(hashes)))
        return hashes

    def _grouping(self, name: str, requests: Ints) -> Grouping:
        hashes = np.array(self._padded(name), np.int64)
        labels = labels_of(np.where(hashes == _NO_VALUE, requests, hashes))
        is_time = name in self._times or (name in self._dated and not self._times)
        return Grouping(labels, gap=self._gap if is_time else 0, column=name)
