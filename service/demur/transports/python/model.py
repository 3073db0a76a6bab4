"""Predicts inside the caller's own process."""

import os
from pathlib import Path
from typing import Any

from demur.bundle import repository
from demur.bundle.manifest import Manifest
from demur.core import misspellings
from demur.core.answers import new_id
from demur.core.batch import Batch, forgives_bad_rows
from demur.core.context import value_in
from demur.core.instances import frame_columns
from demur.core.replies import Reply
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.errors import ProviderError, RequestError
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from demur.transports.python.guard import LocalGuard


class Model:
    """A loaded bundle, as `load` returns it. Threads may share it."""

    def __init__(self, ensemble: Ensemble, journal: str | None = None) -> None:
        self._ensemble = ensemble
        self._guard = LocalGuard(ensemble, journal)

    def predict(
        self, rows: Any, *, detail: bool = False, context: Any = None, on_bad_row: str = "refuse"
    ) -> Reply:
        """Answers rows, as the server would.

        Args:
            rows: A list of rows as in an HTTP request, an array, or a data frame. A picture may
                also be a path, a file's bytes, a Pillow image or a pydicom Dataset. Sequences may
                be a list of arrays, or a long table.
            detail: Adds each member's answer and each signal's value.
            context: One mapping for all rows, a list with one for each, or a data frame.
            on_bad_row: With `"abstain"`, a faulty row abstains and the others are answered.

        Raises:
            DemurError: A row is faulty, or the members or the journal failed.
        """
        batch = _read(self._ensemble, rows, context, forgives_bad_rows(on_bad_row))
        answers = self._ensemble.predict(batch, detail=detail)
        answers.id = new_id()
        return answers.as_sent(self._guard.stopped(batch)).reply()

    def predict_frame(self, frame: Any, *, detail: bool = False, on_bad_row: str = "refuse") -> Any:
        """Answers a frame a part at a time, which is much quicker than `predict` for many rows.

        Args:
            frame: A pandas or polars frame or a pyarrow table, with the features and any context
                by name.
            detail: Adds a column for each signal.
            on_bad_row: With `"abstain"`, a faulty row abstains and the others are answered.

        Returns:
            A frame of the same library and with the same index, which has the columns that
            `demur predict` writes. For a long table, it has a line for each sequence instead,
            which starts with its id.
        """
        from demur.transports.python.frames import predict_frame  # pyarrow is slow to import

        return predict_frame(self._ensemble, frame, detail, on_bad_row, self._guard.stopped)

    def metadata(self) -> dict[str, Any]:
        """Describes the model, as GET /v1/models/NAME does."""
        return describe(self._ensemble)


def _read(ensemble: Ensemble, rows: Any, context: Any, forgiving: bool) -> Batch:
    """Reads rows in any of the forms in which Python holds them."""
    kind = ensemble.input
    batch = kind.read_numbers(rows, forgiving=forgiving)
    columns = None
    if batch is None:
        features, columns = kind.schema.features, frame_columns(rows)
        if columns and features and len(kind.parts) == 1 and columns.keys() >= set(features):
            # As in a file, other columns are ignored.
            wanted = [*features, *(columns.keys() & kind.context_columns)]
            rows = {name: columns[name] for name in wanted}
        elif columns:
            from demur.files.sources import read_frame  # pyarrow is slow to import

            keys = ensemble.manifest.context_columns
            batch, context = read_frame(rows, kind, keys, context, forgiving)
    if batch is None:
        batch = kind.read(kind.rows_from_python(rows), forgiving=forgiving)
    kind.add_context(batch, context)
    if columns:
        _require_no_misspelling(ensemble.manifest, list(map(str, columns)), batch)
    return batch


def _require_no_misspelling(manifest: Manifest, columns: list[str], batch: Batch) -> None:
    """Refuses a frame's column that was meant for context, and would be ignored."""
    context = batch.contexts[0] if batch.contexts else {}
    absent = [
        name
        for name in manifest.context_columns
        if name not in columns and value_in(context, name) is None
    ]
    if absent and (slip := misspellings.find(manifest.spare_columns(columns), absent)):
        raise RequestError(slip.advice("column"))


def load(
    path: str | os.PathLike[str],
    *,
    provider: str = "auto",
    fanout: str = "auto",
    journal: str | None = None,
) -> Model:
    """Loads a model into this process.

    Args:
        path: models/NAME for its current version, or models/NAME/VERSION.
        provider: Where the members run: `"auto"`, `"cpu"`, or a GPU's provider such as `"cuda"`.
        fanout: How they run side by side. `"auto"` times the ways at load.
        journal: The URL of a journal whose stops and halts to obey. By default it is that in
            DEMUR_JOURNAL. The model stores no answers there.

    Raises:
        DemurError: The bundle can't be used, or the provider or the journal isn't available.
    """
    for value, choices in ((provider, Provider), (fanout, Fanout)):
        if value not in list(choices):
            raise ProviderError(f"{value!r} is none of: {', '.join(choices)}.")
    options = EngineOptions(Provider(provider), Fanout(fanout))
    ensemble = Ensemble(repository.current(Path(path)), options)
    return Model(ensemble, journal or os.environ.get("DEMUR_JOURNAL"))
