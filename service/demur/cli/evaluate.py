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
    target: Target,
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
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(metavar="out.html", help="Write a report.")] = None,
    decimal: Decimal = None,
) -> None:
    """Measure accuracy, calibration and the gate on labelled rows."""
    import msgspec

    from demur.files.labelled import Columns
    from demur.files.options import names, numbers
    from demur.offline.evaluation import evidence as evaluation
    from demur.offline.evaluation import report as reports

    if report:
        reports.check(report)
    columns = Columns(names(target), by or (), time_column, decimal)
    limits = numbers(tolerance, "--tolerance")
    evidence = evaluation.evaluate(model, data, columns, limits, shifted, adversarial, period)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(evidence)).decode())
    else:
        _print(evidence)
    for warning in evidence["warnings"]:
        log.warning("%s", warning)
    if report:
        reports.write(report, evidence)


def _print(evidence: dict[str, Any]) -> None:
    from demur.bundle.promise_text import promise_text
    from demur.offline.evaluation import wording

    model = evidence["model"]
    title = f"{model['name']} version {model['version']}, on {evidence['rows']:,} rows of"
    print(printable(f"{title} {evidence['data']}, for {' / '.join(model['targets'])}"))
    if evidence["invalid_rows"]:
        print(f"{evidence['invalid_rows']:,} got an invalid output, and count in no score.")
    columns = {"ensemble": evidence["ensemble"], "single member": evidence["single_member"]}
    grids = [wording.scores(columns), wording.listing("decision", evidence["decisions"])]
    if "by_class" in evidence:
        grids.append(wording.listing("true class", evidence["by_class"]))
    grids += [wording.groups(column, it) for column, it in evidence.get("by", {}).items()]
    grids += filter(None, [wording.separations(evidence), wording.sizes(evidence["by_size"])])
    for grid in [*grids, *wording.parts_of_verdict(evidence)]:
        print_grid(grid)
    print(f"\n{wording.diversity(evidence['diversity'])}")
    if "adversarial" in evidence:
        print(wording.attack(evidence["adversarial"]))
    if "shifted" in evidence:
        print(printable(wording.drift(evidence["shifted"]["drift"])))
    if model["promise"]:
        print(printable(promise_text(model["promise"])))
    print(printable(evidence["verdict"]["text"]))
