"""`demur inspect`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from demur.bundle.promise_text import promise_text
from demur.bundle.rule_text import cuts_text, rule_text
from demur.bundle.words import Words
from demur.cli.options import AsJson, ModelPath
from demur.cli.terminal import printable
from demur.engine.choices import ON_CPU
from demur.errors import BundleError

_GATES = {
    "none": "none, so every row is human-review (calibrate it, or export with --data or --gate)",
    "given": "as given",
    "provisional": "provisional, from quantiles of the signals on the training rows",
    "calibrated": "from quantiles of the signals on the calibration rows",
    "certified": "fitted to the promise",
}


def inspect(model: ModelPath, as_json: AsJson = False) -> None:
    """Check a bundle's files, replay its stored rows, and describe it."""
    described = _describe(model)
    print(json.dumps(described, indent=2) if as_json else _text(described))


def show_written(version: Path) -> None:
    print(f"Wrote {version}\n\n{_text(_describe(version))}")
    if version.name != "1":
        print(f"\n{_how_to_serve(version)}")


def _how_to_serve(written: Path) -> str:
    from demur.bundle import promises, repository
    from demur.bundle.manifest_file import read_manifest

    command, manifest = f"demur promote {written}", read_manifest(written)
    try:
        current = repository.current_of_model(written.parent)
        lost = promises.kinds(read_manifest(current)) - promises.kinds(manifest)
    except BundleError:  # which a promotion mends
        return f"To serve it, run: {command}"
    if current == written:
        return f"It is now the current version. To switch a running server to it, run: {command}"
    sentences = [f"The current version is still {current.name}."]
    if manifest.change and manifest.change.of_version != current.name:
        sentences.append(f"This one builds on version {manifest.change.of_version}.")
    if lost:
        sentences.append(f"It lacks {promises.in_words(lost)}.")
        sentences.append(
            "To keep that, run `demur calibrate` on this version with the options of that "
            f"promise, which `demur inspect {current}` shows."
        )
        sentences.append(f'To serve it without, run: {command} --drop-promise --why "..."')
    else:
        sentences.append(f"To serve it, run: {command}")
    return " ".join(sentences)


def _describe(path: Path) -> dict[str, Any]:
    from demur.bundle import repository
    from demur.pipeline.describe import describe, example_request
    from demur.pipeline.ensemble import Ensemble

    ensemble = Ensemble(repository.current(path), ON_CPU)
    return describe(ensemble) | {"example": example_request(ensemble)}


def _text(model: dict[str, Any]) -> str:
    return "\n".join(f"{name:<14}{printable(value)}" for name, value in _facts(model))


def _facts(model: dict[str, Any]) -> Iterator[tuple[str, str]]:
    schema, provenance = model["schema"], model["provenance"]
    yield "model", f"{model['name']}, version {model['version']}, made {provenance['created']}"
    yield "members", f"{model['members']} ({model['method']}), head {model['head']}"
    for item in schema["inputs"]:
        yield "input", f"{item['name']}: {item['dtype']}, rows of shape {item['shape']}"
    if picture := schema["image"]:
        yield "pictures", _picture(picture)
    if schema["features"]:
        yield "features", _names(schema["features"])
    for name, values in schema["categories"].items():
        yield "categories", f"{name}: {_names(values, 12)}"
    if schema["imputation"]:
        yield "may be null", _names(list(schema["imputation"]))
    yield "target", _names(model["targets"])
    if model["classes"]:
        yield "classes", _names(model["classes"])
    if model["intended_use"]:
        yield "intended use", model["intended_use"]
    if model["words"]:
        yield "words", ", ".join(f"{name} is {word}" for name, word in model["words"].items())
    if model["noise_variance"]:
        varies = " on average, varying with the inputs" * model["noise_varies"]
        yield "noise", ", ".join(f"{value:.4g}" for value in model["noise_variance"]) + varies
    if data := provenance["data"]:
        yield "data", f"{data['name']}, {data['rows']:,} rows"
    yield "conversion", f"within {provenance['export_error']:.1e} of the original members' outputs"
    yield from _calibration(model)
    if change := model["change"]:
        yield "changed", "from version {of_version}, by {who}: {why}".format_map(change)
        yield from (("", it) for it in change["moves"])
        if change["lost_promise"]:
            yield "lost promise", change["lost_promise"]
    yield "signals", ", ".join(model["signals"])
    yield "gate", _GATES[model["gate_source"]]
    yield from _subgroups(model["calibration"] or {})
    for signal, limits in model["gate"].items():
        yield "", f"{signal}: " + ", ".join(f"{name} above {at}" for name, at in limits.items())
    if len(example := json.dumps(model["example"])) < 600:
        yield "example", example


def _picture(it: dict[str, Any]) -> str:
    mean, std = (",".join(f"{value:g}" for value in it[name]) for name in ("mean", "std"))
    cut = f" to {'x'.join(map(str, it['resize']))} and cropped" if it["resize"] else ""
    if it["border"]:
        cut = f" to fit within {'x'.join(map(str, it['resize']))}, and cropped or bordered"
    return f"PNG or JPEG, resized ({it['interpolation']}){cut}, less {mean}, over {std}"


def _calibration(model: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if not (it := model["calibration"]):
        return
    rows = f"{it['data']['rows']:,} rows, {it['independent_rows']:,} of them independent"
    yield "calibration", f"{it['data']['name']}, {rows}"
    if model["temperature"]:
        yield "", f"temperature {model['temperature']:.4f}"
    if model["class_offsets"]:
        yield "", "offsets " + ", ".join(f"{offset:.4f}" for offset in model["class_offsets"])
    if model["variance_scale"]:
        yield "", "variances times " + ", ".join(f"{by:.4g}" for by in model["variance_scale"])
    yield "", f"conformal coverage {it['coverage']:g}{' for each class' * it['per_class']}"
    if carried := list(filter(None, [it["by"], it["time_column"], *it["group_columns"]])):
        yield "context", f"live rows should carry {_names(list(dict.fromkeys(carried)))}"
    if it["time_column"]:
        yield "stale rows", _stale_rows(it["repeats"])
    if rule := rule_text(model):
        yield "rule", rule
    if it["why_no_skill"]:
        yield "on paper", f"Every row abstains, for lack of skill. {it['why_no_skill']}"
    if promise := model["promise"]:
        yield "promise", promise_text(promise, Words({}))
        counts = "Of {rows:,} certifying rows, {traded:,} trade, with {errors:,} error(s)."
        if promise["max_error"] or not model["change"]:  # else other rows trade now
            yield "", counts.format_map(promise)


def _stale_rows(repeats: dict[str, int] | None) -> str:
    if repeats is None:
        return "not held, since calibration didn't show that sound rows never repeat"
    which = ("first", "second", "third", "fourth")[repeats["allowed"]]
    return f"held from their {which} repeat, among the latest {repeats['among']:,} rows"


def _subgroups(calibration: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for index, it in enumerate(calibration.get("subgroups", ())):
        why, share = it["why_held"], it["trade_share"]
        state = "Its thresholds were changed." if share is None else f"{share:.1%} of them trade."
        state = f"None trades. {why}" if why else state
        if it["why_no_skill"]:
            state = f"They abstain, for lack of skill. {it['why_no_skill']}"
        if it["cuts"] and not why:
            state += f" They are flagged {cuts_text(it['cuts'])}."
        yield "subgroups" * (not index), f"{it['name']}: {it['rows']:,} rows. {state}"
    if calibration.get("by"):
        yield "other rows", "human-review, with the reason no-promise, or else by these:"


def _names(names: Sequence[str], limit: int = 40) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
