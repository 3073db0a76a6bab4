"""`demur inspect`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from demur.cli.options import AsJson, ModelPath
from demur.cli.terminal import printable
from demur.core.words import Words
from demur.engine.choices import ON_CPU
from demur.errors import BundleError
from demur.flags import with_flags

if TYPE_CHECKING:
    from demur.bundle.manifest import Manifest
    from demur.core.records import Repeats, Subgroup
    from demur.inputs.kind import InputKind
    from demur.pipeline.ensemble import Ensemble
    from demur.rules.rule import Rule

# Each is a heading and its text. A line with an empty heading goes on from the one above.
_Lines: TypeAlias = Iterator[tuple[str, str]]

_GATES = {
    "none": "none, so every row is human-review (calibrate it, or export with --data or --gate)",
    "given": "as given",
    "provisional": "provisional, from quantiles of the signals on the training rows",
    "calibrated": "from quantiles of the signals on the calibration rows",
    "certified": "fitted to the promise",
}
_LONGEST_EXAMPLE = 600  # characters


def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Check a bundle's files, replay its stored rows, and describe it."""
    from demur.pipeline.describe import describe, example_request

    ensemble = _load(model)
    if as_json:
        print(json.dumps(describe(ensemble) | {"example": example_request(ensemble)}, indent=2))
    else:
        print(_text(ensemble))


def show_written(version: Path) -> None:
    """Describes a version that a command has just written, and says how to serve it."""
    print(f"Wrote {version}\n\n{_text(_load(version))}")
    if version.name != "1":
        print(f"\n{_how_to_serve(version)}")


def _how_to_serve(written: Path) -> str:
    from demur.bundle import promises, repository
    from demur.bundle.manifest_file import read_manifest

    command = f"demur promote {written}"
    manifest = read_manifest(written)
    try:
        current = repository.current_of_model(written.parent)
        live = read_manifest(current)
    except repository.UnknownOrderError as error:
        return str(error)
    except BundleError:  # which a promotion mends
        return f"To serve it, run: {command}"
    if current == written:
        return f"It is now the current version. To switch a running server to it, run: {command}"
    sentences = [f"The current version is still {current.name}."]
    if why := manifest.input_schema.misread_lists(live.input_schema):
        sentences.append(f"This one's inputs have changed places. {why}")
        command += " --reordered"
    if manifest.change and manifest.change.of_version != current.name:
        sentences.append(f"This one builds on version {manifest.change.of_version}.")
    if lost := promises.kinds(live) - promises.kinds(manifest):
        sentences.append(f"This version lacks {promises.in_words(lost)}.")
        sentences.append(
            "To keep that, run `demur calibrate` on this version with the options of that "
            f"promise, which `demur inspect {current}` shows."
        )
        sentences.append(f'To serve it without, run: {command} --drop-promise --why "..."')
    else:
        sentences.append(f"To serve it, run: {command}")
    return " ".join(sentences)


def _load(path: Path) -> "Ensemble":
    from demur.bundle import repository
    from demur.pipeline.ensemble import Ensemble

    return Ensemble(repository.current(path), ON_CPU)


def _text(ensemble: "Ensemble") -> str:
    return "\n".join(f"{heading:<14}{printable(text)}" for heading, text in _lines(ensemble))


def _lines(ensemble: "Ensemble") -> _Lines:
    from demur.pipeline.describe import example_request

    manifest, head = ensemble.manifest, ensemble.head
    provenance = manifest.provenance
    yield "model", f"{ensemble.name}, version {ensemble.version}, made {provenance.created}"
    yield "members", f"{len(manifest.members)} ({manifest.method}), head {head.name}"
    yield from _student_lines(manifest)
    yield from _input_lines(ensemble.input)
    yield "target", _names(manifest.targets)
    for heading, names in head.name_lists().items():
        yield heading, _names(names)
    if manifest.intended_use:
        yield "intended use", manifest.intended_use
    if manifest.words:
        yield "words", ", ".join(f"{name} is {word}" for name, word in manifest.words.items())
    yield from head.noise_facts()
    if provenance.data:
        yield "data", f"{provenance.data.name}, {provenance.data.rows:,} rows"
    yield "conversion", f"within {provenance.export_error:.1e} of the original members' outputs"
    yield from _calibration_lines(ensemble)
    yield from _promise_lines(manifest, ensemble.rule)
    yield from _change_lines(manifest)
    yield "signals", ", ".join(ensemble.signals)
    yield from _gate_lines(manifest, ensemble.rule)
    example = json.dumps(example_request(ensemble))
    if len(example) < _LONGEST_EXAMPLE:
        yield "example", example


def _student_lines(manifest: "Manifest") -> _Lines:
    student = manifest.student
    if student is None:
        return
    yield "student", f"{student.way}, which takes {student.cost:.0%} of the members' time"
    if student.provider:
        yield "", f"It runs only on the provider {student.provider}, with this kind of processor."
    if not any(student.windows):
        yield "", "It answers no row under this gate. `demur calibrate` fits it to a new one."
    rows = "calibration rows" if manifest.calibration else "training rows that were kept aside"
    places = ["", *(f" in {subgroup.name}" for subgroup in manifest.subgroups)]
    for place, window in zip(places, student.windows, strict=False):
        if window:
            yield "", f"Of {window.rows:,} {rows}{place}, it answers {window.answered:.1%}."
            yield "", f"{window.same:.1%} get the decision of the members alone."
            gain = f"about {student.speed_up(window):.1f} times as fast"
            yield "", f"Under this {manifest.gate_source} gate, the networks run {gain}."
            yield "", f"Its means lie {window.distance:.2f} standard deviations from the members'."
        elif place and any(student.windows):
            yield "", f"It answers no row{place}."


def _input_lines(kind: "InputKind") -> _Lines:
    schema = kind.schema
    for tensor in schema.inputs:
        if tensor.name != schema.text_column:  # whose ids no caller sees
            sizes = list(map(str, tensor.shape))
            if tensor.steps_axis is not None:
                sizes[tensor.steps_axis] = "steps"
            yield "input", f"{tensor.name}: {tensor.dtype}, rows of shape [{', '.join(sizes)}]"
    yield from kind.described()
    if schema.features:
        yield "features", _names(schema.features)
    for feature, values in schema.categories.items():
        yield "categories", f"{feature}: {_names(values, 12)}"
    if schema.imputation:
        yield "may be null", _names(list(schema.imputation))


def _calibration_lines(ensemble: "Ensemble") -> _Lines:
    calibration = ensemble.manifest.calibration
    if calibration is None:
        return
    rows = f"{calibration.data.rows:,} rows, {calibration.independent_rows:,} of them independent"
    yield "calibration", f"{calibration.data.name}, {rows}"
    for fact in ensemble.head.fitted_facts():
        yield "", fact
    of_whom = " for each class" if calibration.per_class else ""
    yield "", f"conformal coverage {calibration.coverage:g}{of_whom}"
    columns = (calibration.by, calibration.time_column, *calibration.group_columns)
    if carried := list(dict.fromkeys(column for column in columns if column)):
        yield "context", f"live rows should carry {_names(carried)}"
    if calibration.time_column:
        yield "stale rows", _stale_text(calibration.repeats)
    if rule := ensemble.rule.in_words():
        yield "rule", rule
    if calibration.why_no_skill:
        why = with_flags(calibration.why_no_skill)
        yield "on paper", f"Every row abstains, for lack of skill. {why}"


def _stale_text(repeats: "Repeats | None") -> str:
    if repeats is None:
        return "not held, since calibration didn't show that sound rows never repeat"
    which = ("first", "second", "third", "fourth")[repeats.allowed]
    return f"held from their {which} repeat, among the latest {repeats.among:,} rows"


def _promise_lines(manifest: "Manifest", rule: "Rule") -> _Lines:
    from demur.bundle.promises import promise_text

    promise = manifest.promise
    if promise is None:
        return
    yield "promise", promise_text(promise, rule, Words({}))
    if promise.max_error or not manifest.change:  # or else other rows trade now
        trades = f"{promise.traded:,} trade, with {promise.errors:,} error(s)"
        yield "", f"Of {promise.rows:,} certifying rows, {trades}."


def _change_lines(manifest: "Manifest") -> _Lines:
    change = manifest.change
    if change is None:
        return
    yield "changed", f"from version {change.of_version}, by {change.who}: {change.why}"
    for move in change.moves:
        yield "", move
    if change.lost_promise:
        yield "lost promise", change.lost_promise


def _gate_lines(manifest: "Manifest", rule: "Rule") -> _Lines:
    yield "gate", _GATES[manifest.gate_source]
    for number, subgroup in enumerate(manifest.subgroups):
        heading = "" if number else "subgroups"
        yield heading, f"{subgroup.name}: {subgroup.rows:,} rows. {_subgroup_text(subgroup, rule)}"
    if manifest.by:
        yield "other rows", "human-review, with the reason no-promise, or else by these:"
    for signal, limits in manifest.gate.items():
        by_decision = (f"{decision} above {limit}" for decision, limit in limits.items())
        yield "", f"{signal}: {', '.join(by_decision)}"


def _subgroup_text(subgroup: "Subgroup", rule: "Rule") -> str:
    if subgroup.why_held:
        return f"None trades. {with_flags(subgroup.why_held)}"
    if subgroup.why_no_skill:
        state = f"They abstain, for lack of skill. {with_flags(subgroup.why_no_skill)}"
    elif subgroup.trade_share is None:
        state = "Its thresholds were changed."
    else:
        state = f"{subgroup.trade_share:.1%} of them trade."
    of_rule = rule.subgroup_in_words(subgroup)
    return f"{state} {of_rule}" if of_rule else state


def _names(names: Sequence[str], limit: int = 40) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
