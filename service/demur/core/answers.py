"""One request's answers: its share of a batch's results, and the reply that is made of them."""

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from demur.core.batch import Faults
from demur.core.pieces import encoded, pieces
from demur.core.replies import Decision, Prediction, Reply
from demur.core.results import Field, Results, Stopped, Tensors, named_decisions

_FEW_ROWS = 16
_VALUES_AT_ONCE = 2**14
_VALUES_IN_A_ROW = 32

_ENDINGS: list[str] = []  # of ids that are still to be made
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_ENDINGS.clear)


@dataclass(frozen=True, slots=True)
class Layout:
    """What all the replies of one version of a model have in common."""

    model: str
    version: str
    coverage: float | None
    interval_method: str | None
    fields: Mapping[str, Field]
    table_order: Sequence[str]  # of the fields
    name_lists: Mapping[str, Sequence[str]]  # such as the classes, in the order of `mean`

    def reply(self, id: str, predictions: list[Prediction]) -> Reply:
        """Puts predictions in a reply."""
        return Reply(
            id=id,
            model=self.model,
            version=self.version,
            coverage=self.coverage,
            interval_method=self.interval_method,
            predictions=predictions,
        )


class Answers(msgspec.Struct, gc=False):
    """The answers to one request, which may be a span of the results of a shared batch.

    Many small requests share a batch, so its predictions are rendered once for them all, and a
    request gets columns of its own only if it needs them. A lone row that took the quick path, and
    a reply that the journal kept as JSON, start as predictions.
    """

    layout: Layout
    shared: Results | None
    rendered: list[Prediction] | None = None
    span: slice | None = None  # of the shared results, unless they are all the request's own
    id: str = ""
    encoded: bytes | None = None
    _own: Results | None = None  # the span, once it has been taken out

    @classmethod
    def of_reply(cls, layout: Layout, reply: Reply, results: Results | None = None) -> "Answers":
        """Takes a stored reply, and the layout of the version that gave it.

        Any `results` stand for the reply's predictions.
        """
        layout = replace(layout, coverage=reply.coverage, interval_method=reply.interval_method)
        if results is not None:
            return cls(layout, shared=results, id=reply.id)
        return cls(layout, shared=None, rendered=reply.predictions, id=reply.id)

    @classmethod
    def join(cls, parts: Sequence["Answers"]) -> "Answers":
        """Puts the slices of one request together again."""
        joined = cls(parts[0].layout, Results.join([part.results for part in parts]))
        if all(part.rendered is not None for part in parts):
            joined.rendered = [prediction for part in parts for prediction in part.predictions]
        return joined

    @property
    def results(self) -> Results:
        """The request's own columns."""
        if self.shared is None:
            return Results.of_predictions(self.layout.fields, self.predictions)
        if self.span is None:
            return self.shared
        if self._own is None:
            self._own = self.shared.take(range(self.span.start, self.span.stop))
        return self._own

    @property
    def predictions(self) -> list[Prediction]:
        """A Prediction for each row. Treat them as read-only, since they are rendered once."""
        return self.rendered or self.render()

    def render(self) -> list[Prediction]:
        """Renders the predictions now, on this thread, and keeps them."""
        self.rendered = self.results.predictions()
        return self.rendered

    def reply(self) -> Reply:
        """Renders the reply of /v1 and of Python."""
        return self.layout.reply(self.id, self.rendered or self.render())

    def as_json(self) -> bytes:
        """Renders the reply as JSON, once, since the journal may store it too."""
        if self.encoded is None:
            reply = self.layout.reply(self.id, self.rendered or self.render())
            if len(reply.predictions) > _FEW_ROWS:
                reply = _encoded_in_pieces(reply)
            self.encoded = msgspec.json.encode(reply)
        return self.encoded

    def tensors(self) -> Tensors:
        """Renders the outputs of the Open Inference Protocol."""
        if self.shared is None or self.span is None:
            return self.results.tensors()
        return {name: tensor[self.span] for name, tensor in self.shared.tensors().items()}

    # What the rows say. These read predictions where there are any, and never render them all.

    @property
    def row_count(self) -> int:
        return len(self.rendered or self.results)

    def decisions(self) -> list[Decision]:
        """Lists each row's decision."""
        if self.rendered is None:
            return named_decisions(self.results.decisions)
        return [prediction.decision for prediction in self.rendered]

    def gate_decisions(self) -> list[Decision]:
        """Lists the gate's own decision on each row, before any stop."""
        if self.rendered is None:
            return named_decisions(self.results.before_stops)
        return [prediction.gate_decision or prediction.decision for prediction in self.rendered]

    def reason_codes(self) -> Iterable[tuple[int, str]]:
        """Gives the code of every reason, after the row that it belongs to."""
        if self.rendered is None:
            return zip(self.results.reasons.rows, self.results.reasons.codes, strict=True)
        rows = enumerate(self.rendered)
        return ((row, reason.code) for row, prediction in rows for reason in prediction.reasons)

    def labels(self) -> list[str | None]:
        """Lists each row's label. It is None if the row isn't valid, or the model gives none."""
        if self.rendered is not None:
            return [prediction.label or None for prediction in self.rendered]
        column = self.results.values.get("label", "")
        return [label or None for label in np.where(self.results.valid, column, "").tolist()]

    def first_numbers(self, name: str) -> list[float]:
        """Lists a field's number in each valid row. Where a row has several, it takes the first."""
        spec = self.layout.fields[name]
        if self.rendered is None:
            column = self.results.values[name]
            firsts = column[:, 0] if spec.shape else column
            numbers: list[float] = firsts[self.results.valid].tolist()
            return numbers
        values = [getattr(one, name) for one in self.rendered if one.mean is not None]
        if not spec.shape:
            return values
        first = spec.names[0] if spec.names else 0
        return [several[first] for several in values]

    def first_prediction(self) -> Prediction:
        """Returns the first row's prediction."""
        return (self.rendered or self.results.take([0]).predictions())[0]

    # Changing them

    def split(self, spans: Sequence[slice]) -> list["Answers"]:
        """Gives each request of a batch its share."""
        layout, shared, rendered = self.layout, self.shared, self.rendered
        if rendered is None:
            return [Answers(layout, shared, span=span) for span in spans]
        return [Answers(layout, shared, rendered[span], span) for span in spans]

    def held_back(self, stopped: Stopped) -> "Answers":
        """Makes the stopped rows abstain. Every way to an answer ends here."""
        if not (stopped.any_abstain or self._exceeds(stopped.largest_position)):
            return self
        return Answers(self.layout, self.results.held_back(stopped), id=self.id)

    def _exceeds(self, largest: float | None) -> bool:
        """Says whether a position may be over the limit. Most replies then needn't be made anew."""
        if largest is None:
            return False
        if self.rendered is None:
            return True
        return any(abs(prediction.position or 0.0) > largest for prediction in self.rendered)

    def blanked(self) -> "Answers":
        """Returns what a silent trial sends in their place: no label, number or gate's reason."""
        return Answers(self.layout, self.results.blanked(), id=self.id)

    def as_sent(self, stopped: Stopped) -> "Answers":
        """Returns what a caller gets under these stops, where no journal stores the answers."""
        return self.blanked() if stopped.silent else self.held_back(stopped)

    def widened(self, factor: float) -> "Answers":
        """Stretches the intervals by what live outcomes have shown."""
        layout = replace(self.layout, interval_method="adaptive")
        return Answers(layout, self.results.widened(factor), id=self.id)


def with_bad_rows(
    layout: Layout, good: Answers | None, faults: Faults, *, with_gate_decisions: bool = False
) -> Answers:
    """Puts an abstention in the place of each bad row, among the answers to the `good` ones."""
    faults = dict(sorted(faults.items()))
    bad = Results.of_bad_rows(layout.fields, faults, with_gate_decisions=with_gate_decisions)
    if good is None:
        return Answers(layout, bad)
    joined = Results.join([good.results, bad])
    good_places = [row for row in range(len(joined)) if row not in faults]
    return Answers(layout, joined.take(np.argsort([*good_places, *faults]).tolist()))


def _encoded_in_pieces(reply: Reply) -> Reply:
    """Encodes a large reply's predictions a few at a time, so that other threads get their turn."""
    values = _values_in_a_row(reply.predictions)
    if len(reply.predictions) * values <= _VALUES_AT_ONCE:
        return reply
    return msgspec.structs.replace(reply, predictions=encoded(pieces(reply.predictions, values)))


def _values_in_a_row(predictions: list[Prediction]) -> int:
    """Estimates a prediction's size, which grows with the classes, targets, levels and detail."""
    for prediction in predictions:
        if prediction.mean is not None:
            width = len(prediction.mean) if isinstance(prediction.mean, list | dict) else 1
            width *= 1 + len(prediction.quantiles or ())
            return max(width * (1 + len(prediction.members or ())), _VALUES_IN_A_ROW)
    return _VALUES_IN_A_ROW


def new_id() -> str:
    """Makes an id that starts with the time, so that a journal's index grows at one end."""
    try:
        ending = _ENDINGS.pop()
    except IndexError:
        # Many at once, since a system call for each is a twentieth of a small request's cost.
        ending, *others = os.urandom(10 * 256).hex(" ", 10).split()
        _ENDINGS.extend(others)
    return (time.time_ns() // 1_000_000).to_bytes(6).hex() + ending
