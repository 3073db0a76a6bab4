"""What a server would hand to its journal, made without a server."""

from demur.core.answers import new_id
from demur.journal import answers, stored_forms, stored_signals
from demur.pipeline.stale import sightings_of


def entry_of(ensemble, rows, contexts=(), id=None, *, sighted=False):
    batch = ensemble.input.from_flat(rows, contexts)
    answered = ensemble.answer(batch, with_gate_decisions=True)
    gated = answered.answers
    heading = stored_signals.heading(ensemble.signals)
    gated.id = id or new_id()
    return answers.Entry(
        answers=gated,
        inputs=stored_forms.encode_inputs(ensemble.input, batch),
        signals=stored_signals.encoded(heading, answered.signals, batch),
        contexts=contexts,
        sightings=sightings_of(ensemble.manifest, ensemble.input, batch) if sighted else (),
    )
