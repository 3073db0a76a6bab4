"""Predicts inside the caller's own process."""

import os
from pathlib import Path
from typing import Any

from demur.bundle import repository
from demur.bundle.manifest import Manifest
from demur.core.instances import as_instances, frame_columns
from demur.core.names import loose
from demur.core.replies import Reply
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.errors import ProviderError
from demur.pipeline.bad_rows import faults_for
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from demur.transports.python.guard import LocalGuard


class Model:
    """A loaded bundle, as `load` returns it. Threads may share it."""

    def __init__(self, ensemble: Ensemble, journal: str | None = None) -> None:
        self._ensemble, self._find_stopped = ensemble, LocalGuard(ensemble, journal)

    def predict(
        self, rows: Any, *, detail: bool = False, context: Any = None, on_bad_row: str = "refuse"
    ) -> Reply:
        """`rows` is a list of rows as in an HTTP request, an array, or a data frame.

        `context` is one mapping for all rows, a list with one for each, or a data frame.
        """
        ensemble, kind, faults = self._ensemble, self._ensemble.input, faults_for(on_bad_row)
        given: list[Any] = []
        if (matrix := kind.read_numbers(rows)) is None:
            features, columns = kind.schema.features, frame_columns(rows) or {}
            if features and columns.keys() >= set(features):  # as in a file, others are ignored
                # A misspelt amount is kept, to be refused: its default must not step in.
                amounts = [name for name in columns if loose(str(name)) in kind.amounts]
                wanted = [*features, *(columns.keys() & kind.context_columns), *amounts]
                rows = {name: columns[name] for name in wanted}
            elif kind.schema.image:
                rows, context = _pictures(rows, context, ensemble.manifest)
            matrix = kind.read(given := as_instances(rows), faults=faults)
        contexts = kind.contexts(context, matrix, given, faults)
        predictions = ensemble.predict(matrix, detail, contexts, faults)
        self._find_stopped(matrix, contexts, faults or ()).hold_back(predictions)
        return ensemble.reply(predictions)

    def predict_frame(self, frame: Any, *, detail: bool = False, on_bad_row: str = "refuse") -> Any:
        """A data frame with the columns of `demur predict`, and with the index of `frame`.

        `frame` holds the features and any context, by name. It is answered a part at a time.
        """
        from demur.transports.python.frames import predict_frame  # pyarrow is slow to import

        return predict_frame(self._ensemble, frame, detail, on_bad_row, self._find_stopped)

    def metadata(self) -> dict[str, Any]:
        """The same as GET /v1/models/NAME."""
        return describe(self._ensemble)


def _pictures(rows: Any, context: Any, manifest: Manifest) -> tuple[list[Any], Any]:
    """Here, and never on a server, text is a path. A frame may hold the context too."""
    if columns := frame_columns(rows):
        from demur.files.pictures import picture_column
        from demur.files.sources import open_source

        own = {name: columns[name] for name in manifest.context_columns if name in columns}
        context = as_instances(own) if own and context is None else context
        rows = columns[picture_column(open_source(rows), manifest.input_schema.names[0])]
    return [Path(it) if isinstance(it, str) else it for it in as_instances(rows)], context


def load(
    path: str | os.PathLike[str],
    *,
    provider: str = "auto",
    fanout: str = "auto",
    journal: str | None = None,
) -> Model:
    """Loads models/NAME (its current version) or models/NAME/VERSION.

    It obeys the stops and halts of the `journal`, which is by default that in DEMUR_JOURNAL.
    """
    for value, choices in ((provider, Provider), (fanout, Fanout)):
        if value not in list(choices):
            raise ProviderError(f"{value!r} is none of: {', '.join(choices)}.")
    options = EngineOptions(Provider(provider), Fanout(fanout))
    ensemble = Ensemble(repository.current(Path(path)), options)
    return Model(ensemble, journal or os.environ.get("DEMUR_JOURNAL"))
