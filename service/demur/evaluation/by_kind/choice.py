"""Chooses the sections that suit a model. No other part of an evaluation asks for its kind."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur.errors import DataError
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.by_kind import (
    diagnosis,
    multi_label,
    probabilities,
    quantile_levels,
    regression,
    trading,
)
from demur.evaluation.quality import ForecastQuality
from demur.evaluation.sections import ConfidenceSection, KindParts, KindSection
from demur.evaluation.summary import ScoreSummary
from demur.heads.class_names import positive_class
from demur.heads.classes import ClassHead
from demur.heads.findings import FindingsHead
from demur.heads.quantiles import QuantileHead
from demur.heads.regression import Mixture, RegressionHead
from demur.pipeline.predictor import Predictor
from demur.rules.cuts import CutsRule
from demur.rules.edge import COST, EdgeRule, full_positions


@dataclass(frozen=True, kw_only=True)
class KindOptions:
    """The options of an evaluation that only some heads or rules take."""

    tolerance: Sequence[float] = ()  # the distance from the truth that is an error
    positive: str | None = None  # of two classes, the one to report on finding
    edge: float | None = None  # the cost at which to report a return's profit


def check_kind_options(options: KindOptions, predictor: Predictor, time_column: str | None) -> None:
    """Refuses the options that this model's head can't take."""
    head = predictor.head
    if options.edge is not None:
        is_a_return = isinstance(head, RegressionHead) and len(head.targets) == 1
        trading.check_cost(options.edge, can_trade=is_a_return and bool(time_column))
    if options.positive is not None:
        positive_class(options.positive, head.classes, DataError)


def measure_kind(
    rows: AssessedRows,
    valid: AssessedRows,
    summary: ScoreSummary,
    quality: ForecastQuality,
    options: KindOptions,
) -> KindParts:
    """Measures what the head and the rule add. `valid` are the `rows` with a valid output."""
    head, rule = rows.predictor.head, rows.predictor.rule
    confidence: ConfidenceSection
    sections: list[KindSection] = []

    if isinstance(head, FindingsHead):
        forecasts = multi_label.forecasts_by_label(valid)
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)
        sections.append(multi_label.LabelSensitivities.of(quality))
    elif isinstance(head, ClassHead) and len(head.classes) == 2:
        named = options.positive
        if named is None and isinstance(rule, CutsRule):
            named = rule.settings.positive
        positive = diagnosis.choose_positive(rows, named)
        forecasts = [probabilities.forecast_of_class(valid, positive)]
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)
        test = diagnosis.measure_diagnosis(valid, positive)
        sections.append(test)
        if isinstance(rule, CutsRule):
            sections.append(diagnosis.ReviewWorkload.of(test, summary))
    elif isinstance(head, ClassHead):
        forecasts = probabilities.forecasts_of_many_classes(valid)
        confidence = probabilities.measure_probabilities(forecasts, valid, summary, quality)
    else:  # any head whose scores have a `coverage` and an `rmse`
        confidence = regression.measure_coverage(valid, summary, quality)
        if isinstance(head, QuantileHead):
            sections.append(
                quantile_levels.measure_levels(valid, head.levels, head.quantiles(valid.estimate))
            )

    sections += _trading_sections(valid, options.edge)
    return KindParts(
        confidence=confidence,
        sections=sections,
        error_definition=rule.error_definition(),
        signal_meanings={name: signal.meaning for name, signal in rows.predictor.signals.items()},
    )


def _trading_sections(rows: AssessedRows, given_cost: float | None) -> list[KindSection]:
    """Measures the profit of a model with an edge, or of any return once a cost is given.

    A given cost replaces the model's own in what is charged, and not in its decisions.
    """
    rule, estimate = rows.predictor.rule, rows.estimate
    if not isinstance(rule, EdgeRule):
        return [] if given_cost is None else [trading.measure_trading(rows, None, given_cost)]
    if rows.data.times is None:
        return [trading.ProfitUnknown()]
    assert isinstance(estimate, Mixture)
    positions = full_positions(estimate)
    if given_cost is not None:
        return [trading.measure_trading(rows, positions, given_cost)]
    by_row = estimate.amounts[COST][:, 0]
    return [trading.measure_trading(rows, positions, rule.settings.edge, by_row)]
