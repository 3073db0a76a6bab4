"""Makes a table of a model's rows and their outcomes, on which to calibrate or evaluate a version.

Reviewers' verdicts are never read here.
"""

import contextlib
import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from demur.arrays import Array, Ints
from demur.core.names import loose
from demur.errors import DataError, listed
from demur.heads.fields import Truth
from demur.holdout.answered_table import AnsweredTable
from demur.holdout.missing_outcomes import due_span, reported_span
from demur.journal import novel_spells, states, versions
from demur.journal.census import Census
from demur.journal.storage.database import Database
from demur.journal.stored_rows import StoredRow, stored_rows
from demur.journal.times import read_moment, timestamp
from demur.journal.versions import Version
from demur.pipeline.ensemble import Ensemble

_MOST_TESTED_ROWS = 300_000  # for an export, whose memory must not grow with the journal


def table_for(ensemble: Ensemble, url: str, since: object, until: object) -> AnsweredTable:
    """Reads the rows of each version of the model that has the ensemble's features and targets."""
    start = 0 if since is None else read_moment(since, "`since=`")
    end = math.inf if until is None else read_moment(until, "`until=`")
    census, columns = Census(), _LabelledColumns(ensemble)
    finder = novel_spells.SpellFinder()
    with contextlib.closing(Database.open(url)) as database:
        with database.transaction() as connection:
            known = versions.versions_of(connection, ensemble.name)
        usable = {key: version for key, version in known.items() if _is_like(version, ensemble)}
        for row in stored_rows(database, ensemble.name, usable, start, end):
            if census.add(row) and row.reported:
                columns.add(row, row.reported.truth)
                finder.add(row)

    notes = []
    if unlike := [version.version for key, version in known.items() if key not in usable]:
        notes.append(f"Version {listed(unlike)} had other features or targets, and is left out.")
    if not columns.count:
        when = "" if since is None and until is None else " from that period"
        lack = f"No row of {ensemble.name}{when} has an outcome in the journal yet."
        raise DataError(" ".join([lack, *notes]))
    if spells := finder.spells():
        notes.append(
            f"Rows that the gate held as novel came in spells: {novel_spells.in_words(spells)}. "
            "If a feed was faulty, give `since=` after it was mended."
        )
    return _table(census, columns, notes)


def bias_of(database: Database, model: str, known: Mapping[int, Version]) -> str | None:
    """Says how the outcomes that these versions have so far depend on what they said, if so."""
    with database.transaction() as connection:
        totals = [states.read(connection, key, ())[0] for key in known]
    if not any(total.outcomes for total in totals):
        return None
    census = Census()
    one_in = math.ceil(sum(total.rows for total in totals) / _MOST_TESTED_ROWS)
    for row in stored_rows(database, model, known, one_in=one_in):
        census.add(row)
    if not (census.ids and census.has_outcome.any()):
        return None
    _, reporting = census.reporting()
    return reporting.take(reported_span(reporting.rows)).bias(known[max(known)].manifest.by)


def _is_like(version: Version, ensemble: Ensemble) -> bool:
    """Says whether a version's rows hold the ensemble's features, and its outcomes the targets."""
    sent, needed = version.input.cell_types.items(), ensemble.input.cell_types.items()
    schema = ensemble.manifest.input_schema
    has_features = sent >= needed if schema.features else sent == needed
    has_channels = set(schema.channels) == set(version.input.schema.channels)
    return has_features and has_channels and ensemble.head.shares_outcomes_with(version.head)


class _LabelledColumns:
    """Gathers the features and targets of the rows with an outcome, at 8 bytes for a number."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._targets = ensemble.manifest.targets
        types = {**ensemble.input.cell_types, **dict.fromkeys(self._targets, ensemble.head.outcome)}
        self._texts: dict[str, list[str]] = {name: [] for name in types if types[name] is str}
        self._numbers = {name: array("d") for name in types if types[name] is not str}
        self._spellings: dict[str | None, str] = {None: ""}  # so that equal cells are one object
        self.count = 0

    def add(self, row: StoredRow, truth: Truth) -> None:
        cells: dict[str, Any] = row.version.input.named_cells(row.cells)
        if isinstance(truth, list) and len(truth) > 1:  # in the order of its own version
            cells.update(zip(row.version.manifest.targets, truth, strict=True))
        else:
            cells[self._targets[0]] = truth[0] if isinstance(truth, list) else truth
        for name, texts in self._texts.items():
            texts.append(self._spellings.setdefault(cells[name], cells[name]))
        for name, numbers in self._numbers.items():
            numbers.append(math.nan if cells[name] is None else cells[name])
        self.count += 1

    def hand_over(self, rows: Ints) -> dict[str, Array]:
        """Returns these rows, and lets go of a column at a time, so that none is held twice."""
        columns = {name: np.asarray(self._numbers.pop(name))[rows] for name in list(self._numbers)}
        for name in list(self._texts):
            columns[name] = np.array(self._texts.pop(name), object)[rows]
        return columns


def _table(census: Census, labelled: _LabelledColumns, notes: list[str]) -> AnsweredTable:
    """Keeps each case once, from the period whose outcomes are in, and notes what that drops."""
    places, reporting = census.reporting()
    span = due_span(reporting.rows)
    cases, due = np.unique(census.cases), np.unique(census.cases[places[span]])
    with_outcome = np.flatnonzero(census.has_outcome)
    known, firsts = np.unique(census.cases[with_outcome], return_index=True)
    chosen = firsts[np.isin(known, due)]  # among the rows with an outcome
    kept = with_outcome[chosen]

    if census.faulty:
        notes.append(f"{census.faulty:,} row(s) were faulty or stale, and are left out.")
    if repeats := len(census.cases) - len(cases):
        notes.append(f"{repeats:,} row(s) repeat another one and its context, and count once.")
    if later := np.count_nonzero(cases > places[span][-1]):
        last = timestamp(reporting.rows.answered_at[span][-1])
        notes.append(
            f"The {later:,} row(s) after {last} are left out, as their outcomes aren't all in."
        )
    if lacking := np.count_nonzero(cases <= places[span][-1]) - len(kept):
        notes.append(f"{lacking:,} row(s) that are as old as the others have no outcome.")

    columns = labelled.hand_over(chosen)
    taken = set(map(loose, columns))
    for key, cells in census.context.items():
        if key not in taken and any(cells[kept]):
            columns[census.spellings[key]] = cells[kept]
    return AnsweredTable(
        columns,
        requests=np.asarray(census.requests)[kept],
        ids=census.ids,
        positions=np.asarray(census.positions)[kept],
        reporting=reporting.take(span),
        notes=notes,
    )
