"""`demur evaluate`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from demur.cli.options import AsJson, DataPath, Decimal, ModelPath, Target, Tolerance
from demur.cli.terminal import print_grid, printable

log = logging.getLogger(__name__)


def evaluate(
    model: ModelPath,
    data: DataPath,
    target: Target = None,
    shifted: Annotated[
        Path | None, Option(metavar="DATA", help="Unfamiliar rows, which need no target.")
    ] = None,
    adversarial: Annotated[
        float | None, Option(metavar="EPS", help="Attack by FGSM: a share of each value's range.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COL", help="Also report by this column. Repeat for more.")
    ] = None,
    time_column: Annotated[
        str | None, Option(metavar="COL", help="Also judge the promise period by period.")
    ] = None,
    period: Annotated[
        str | None, Option(metavar="UNIT", help="year, quarter, month, week or day.")
    ] = None,
    tolerance: Tolerance = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="Of two classes, the one to report on finding.")
    ] = None,
    edge: Annotated[
        float | None, Option(metavar="COST", help="Report the profit of a return, at this cost.")
    ] = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(metavar="out.html", help="Write a report.")] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 unless the rows bear a promise out.")
    ] = False,
    decimal: Decimal = None,
) -> None:
    """Measure accuracy, calibration and the gate on labelled rows."""
    import msgspec

    from demur.evaluation import evidence as evaluation
    from demur.evaluation import report as reports
    from demur.evaluation.check import require_one_meaning, require_promise
    from demur.files.labelled import Columns
    from demur.files.options import names, numbers

    if check:
        require_one_meaning(model)
    if report:
        reports.check(report)
    columns = Columns(names(target), by or (), time_column, decimal)
    limits = numbers(tolerance, "--tolerance")
    options = evaluation.Options(limits, shifted, adversarial, period, positive, edge)
    evidence = evaluation.evaluate(model, data, columns, options)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(evidence)).decode())
    else:
        _print(evidence)
    for note in evidence["counting"]:
        log.info("%s", note)
    for warning in evidence["warnings"]:
        log.warning("%s", warning)
    if report:
        reports.write(report, evidence)
    if check:
        require_promise(evidence)


def _print(evidence: dict[str, Any]) -> None:
    from demur.bundle.promise_text import promise_text
    from demur.bundle.words import Words
    from demur.evaluation import wording

    model, words = evidence["model"], Words(evidence["model"]["words"])
    title = f"{model['name']} version {model['version']}, on {evidence['rows']:,} rows of"
    print(printable(f"{title} {evidence['data']}, for {' / '.join(model['targets'])}"))
    if evidence["invalid_rows"]:
        print(f"{evidence['invalid_rows']:,} got an invalid output, and count in no score.")
    grids = [
        *wording.quality(evidence),
        wording.decisions(evidence, words),
    ]
    if "by_class" in evidence:
        grids.append(wording.listing("true class", evidence["by_class"], words))
    if diagnosis := evidence.get("diagnosis"):
        grids += [
            wording.diagnosis(diagnosis),
            wording.confusion("decision", {"": diagnosis}, words),
        ]
        grids += [wording.diagnoses(name, it, diagnosis) for name, it in diagnosis["by"].items()]
    if "trading" in evidence:
        grids.append(wording.books(evidence["trading"]))
    for column, groups in evidence.get("by", {}).items():
        grids += wording.groups(column, groups, evidence["all_rows"], words)
    tested = [it for it in ("shifted", "adversarial") if it in evidence]
    grids += [wording.separation(it, evidence, words) for it in tested]
    grids += [wording.sizes(evidence["by_size"]), *wording.parts_of_verdict(evidence, words)]
    for grid in grids:
        print_grid(grid)
    print(f"\n{wording.diversity(evidence['diversity'])}")
    if "adversarial" in evidence:
        print(wording.attack(evidence["adversarial"], words))
    if "shifted" in evidence:
        print(printable(wording.drift(evidence["shifted"]["drift"])))
    for finding in evidence["findings"].values():
        print(printable(finding["text"]))
    if model["promise"]:
        print(printable(promise_text(model["promise"], words)))
    print(printable(evidence["verdict"]["text"]))
