"""Chooses the sections that suit a model. No other part of an evaluation asks for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur.bundle.heads import Head
from demur.bundle.manifest import Manifest
from demur.errors import DataError
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.by_kind import diagnosis, multi_label, probabilities, regression, trading
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.sections import ConfidenceSection, KindParts, KindSection, RuleWording
from demur.evaluation.summary import ScoreSummary
from demur.heads.class_names import positive_class
from demur.rules.edge import EdgeRule, full_positions


@dataclass(frozen=True, kw_only=True)
class KindOptions:
    """The options of an evaluation that only some heads or rules take."""

    tolerance: Sequence[float] = ()  # the distance from the truth that is an error
    positive: str | None = None  # of two classes, the one to report on finding
    edge: float | None = None  # the cost at which to report a return's profit


def check_kind_options(options: KindOptions, manifest: Manifest, time_column: str | None) -> None:
    """Refuses the options that this model's head or rule can't take."""
    if options.tolerance and manifest.edge is not None:
        raise DataError("This version has an edge, so an error is a loss. Leave out `tolerance=`.")
    if options.edge is not None:
        is_a_return = manifest.head.regresses and len(manifest.targets) == 1
        trading.check_cost(options.edge, can_trade=is_a_return and bool(time_column))
    if options.positive is not None:
        positive_class(options.positive, manifest.classes or (), DataError)


def measure_kind(
    rows: AssessedRows,
    valid: AssessedRows,
    summary: ScoreSummary,
    quality: ForecastQuality,
    options: KindOptions,
) -> KindParts:
    """Measures what the head and the rule add. `valid` are the `rows` with a valid output."""
    manifest = rows.manifest
    confidence: ConfidenceSection
    sections: list[KindSection] = []
    wording = RuleWording()

    if manifest.head.regresses:
        confidence = regression.measure_coverage(valid, summary, quality)
        if rows.predictor.rule.tolerance:
            wording = regression.tolerance_wording(rows.predictor.rule.tolerance)
    elif manifest.head is Head.MULTI_LABEL:
        forecasts = multi_label.forecasts_by_label(valid)
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)
        sections.append(multi_label.LabelSensitivities.of(quality))
    elif len(manifest.classes or ()) == 2:
        positive = diagnosis.choose_positive(rows, options.positive)
        forecasts = [probabilities.forecast_of_class(valid, positive)]
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)
        test = diagnosis.measure_diagnosis(valid, positive)
        sections.append(test)
        if manifest.cuts:
            sections.append(diagnosis.ReviewWorkload.of(test, summary))
    else:
        forecasts = probabilities.forecasts_of_many_classes(valid)
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)

    has_edge = isinstance(rows.predictor.rule, EdgeRule)
    if has_edge:
        wording = trading.EDGE_WORDING
    if has_edge and valid.data.times is None:
        sections.append(trading.ProfitUnknown())
    elif has_edge or options.edge is not None:
        positions = full_positions(valid.estimate) if has_edge else None  # type: ignore[arg-type]
        sections.append(trading.measure_trading(valid, positions, options.edge))
    return KindParts(confidence=confidence, sections=sections, wording=wording)
