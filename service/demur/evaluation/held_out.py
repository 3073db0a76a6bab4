"""Opens the rows on which a model is calibrated or evaluated: a file's, or a journal's."""

import os
from typing import Any, NamedTuple

from demur.core.names import loose
from demur.errors import DataError, listed
from demur.files.label_sources import VERDICT_VALUE, count_marks
from demur.files.labelled import Columns, open_labelled
from demur.files.sources import Source
from demur.holdout.answered_table import AnsweredTable
from demur.pipeline.ensemble import Ensemble

_NO_TEST = (
    "They may train a model, but can't test one: reviewers see only the hardest rows, and the "
    "model's answer."
)


class JournalRows(NamedTuple):
    """Stands in place of a file. The dates bound when the rows were answered."""

    url: str
    since: object = None
    until: object = None


def data_or_journal(data: Any, journal: str | None, since: object, until: object) -> Any:
    """Returns the rows that the user means. DEMUR_JOURNAL counts only where there is no data."""
    if data is not None:
        if journal or since or until:
            raise DataError(
                "`journal=`, `since=` and `until=` read the rows from a journal. Leave them out, "
                "or leave out the data."
            )
        return data
    url = journal or os.environ.get("DEMUR_JOURNAL")
    if not url:
        raise DataError("Give the labelled rows, or `journal=` to read them from a journal.")
    return JournalRows(url, since, until)


def open_held_out(data: Any, ensemble: Ensemble, columns: Columns) -> tuple[Source, Columns]:
    """Opens labelled rows, and returns them with `columns`, in which a journal's need no target."""
    manifest = ensemble.manifest
    if not isinstance(data, JournalRows):
        if loose(VERDICT_VALUE) in map(loose, columns.targets):
            raise DataError(f"`target=` names reviewers' verdicts. {_NO_TEST} Name the outcomes.")
        return open_labelled(data, manifest, columns), columns
    from demur.journal import labelled_rows  # SQLAlchemy is slow to import

    if any(columns.targets) and {*map(loose, columns.targets)} != {*map(loose, manifest.targets)}:
        raise DataError(
            f"The journal's outcomes are those of {listed(manifest.targets)}. Leave out `target=`."
        )
    table = labelled_rows.table_for(ensemble, data.url, data.since, data.until)
    return table, columns._replace(targets=manifest.targets)


def biased_labels(source: Source, by: str | None) -> str | None:
    """Says so if the model's own answers picked the rows that have a label.

    Reviewers' verdicts are refused outright, since no figure could be told from them.
    """
    if isinstance(source, AnsweredTable):
        bias = source.reporting.bias(by)
        return bias and (
            f"Whether a row of the journal has an outcome depends on what the model said: {bias}. "
            "No coverage or promise follows from such a sample. Report the outcomes of the other "
            "rows too, or give `since=` and `until=` a period in which they all got one, such as "
            "a silent trial."
        )
    marked = count_marks(source)
    if marked.verdicts:
        raise DataError(
            f"{marked.verdicts:,} row(s) of {source.name} are marked as reviewers' verdicts. "
            f"{_NO_TEST} Give `journal=` in place of the file, or export again without them."
        )
    if marked.biased:
        return (
            f"{source.name} is marked as the export of a journal in which having an outcome "
            "depends on what the model said. No coverage or promise follows from such a sample. "
            "Give `journal=` in place of the file, which allows for outcomes that aren't due yet."
        )
    if marked.sifted:
        return (
            f"{source.name} is marked as an export that left out a spell of novel rows, so it "
            "would hide that change. Give `journal=` in place of the file, with `since=` after "
            "any faulty feed was mended."
        )
    return None
