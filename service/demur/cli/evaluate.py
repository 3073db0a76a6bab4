"""`demur evaluate`."""

import importlib.util
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from demur.cli.options import (
    AsJson,
    DataPath,
    Decimal,
    ModelPath,
    Target,
    Tolerance,
    name_list,
    number_list,
)
from demur.cli.terminal import print_grid, printable
from demur.engine.choices import ON_CPU
from demur.errors import DataError

if TYPE_CHECKING:
    from demur.offline.evaluation.quality import Facts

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
    tolerance: Tolerance = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(metavar="out.html", help="Write a report.")] = None,
    decimal: Decimal = None,
) -> None:
    """Measure accuracy, calibration and the gate on labelled rows."""
    import msgspec

    from demur.bundle import repository
    from demur.files.labelled import read_labelled, read_unlabelled
    from demur.files.sources import open_source
    from demur.offline.calibration.request import tolerances
    from demur.offline.evaluation.evidence import gather
    from demur.pipeline.ensemble import Ensemble

    if report:
        _check_report(report)
    if adversarial is not None and not 0 < adversarial < math.inf:
        raise DataError("--adversarial must be above 0. 0.01 moves each value by 1% of its range.")
    ensemble = Ensemble(repository.resolve(model), ON_CPU)
    manifest, targets = ensemble.manifest, name_list(target)
    schema = manifest.input_schema
    limits = tolerances(number_list(tolerance, "--tolerance"), manifest)
    source = open_source(data, [*(schema.features or ()), *targets], decimal)
    rows, others = read_labelled(source, manifest, targets, by or ()), None
    if shifted:
        source = open_source(shifted, schema.features or (), decimal)
        others = read_unlabelled(source, schema, [*targets, *(by or ())])
    evidence = gather(ensemble, rows, limits, others, adversarial)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(evidence)).decode())
    else:
        _print(evidence)
    for warning in evidence["warnings"]:
        log.warning("%s", warning)
    if report:
        from demur.offline.evaluation.report import render

        try:
            report.write_text(render(evidence), encoding="utf-8")
        except OSError as error:
            raise DataError(f"Can't write {report}: {error.strerror}.") from error
        log.info("Wrote %s", report)


def _check_report(path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("matplotlib", "jinja2"))):
        raise DataError(
            "--report needs Demur's extra `report`. Run `make install` in a clone, or "
            "`pip install matplotlib jinja2`."
        )
    # A slip of the arguments must not write over the data.
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise DataError(f"--report is {path}. Name an .html file in a folder that exists.")


def _print(evidence: "Facts") -> None:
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
    for grid in filter(
        None, [*grids, wording.separations(evidence), wording.sizes(evidence["by_size"])]
    ):
        print_grid(grid)
    print(f"\n{wording.diversity(evidence['diversity'])}")
    if "adversarial" in evidence:
        print(wording.attack(evidence["adversarial"]))
    if model["promise"]:
        print(printable(promise_text(model["promise"])))
    print(printable(evidence["verdict"]["text"]))
