"""What a scrape returns: all workers' counts, and gauges of the models being served."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric

from demur.bundle.manifest import Manifest
from demur.core.replies import DRAWDOWN, NEEDS_EDGE
from demur.engine.engine import placement
from demur.pipeline.ensemble import Ensemble
from demur.server.monitoring.series import Block, families

_NAMED_SUBGROUPS = 100  # only so many of the largest get series of their own
# Keys of a journal's status.
_JOURNAL_COUNTS = ("rows", "outcomes", "trades", "trades_judged")
_STATUS_GAUGES = (
    "live_coverage",
    "live_error",
    "live_sensitivity",
    "live_specificity",
    "breaker_tripped",
    "reviews_open",
)
_SUBGROUP_GAUGES = ("live_coverage", "live_error", "breaker_tripped")
_MONEY_GAUGES = ("profit", "drawdown", "gate_profit")

_HELP = {
    "nodes": "Graph nodes, by where they really run.",
    "gpu_passed_over": "1 if a GPU failed to load the model, which runs on the CPU.",
    "threshold": "The gate's thresholds.",
    "calibration_decision_share": "Each decision's share of the calibration rows.",
    "calibration_disagreement": "The mean on the calibration rows.",
    "promised_error": "The most that the promise allows among trades.",
    "promised_sensitivity": "The least that the promise allows.",
    "promised_specificity": "The least that the promise allows.",
    "claimed_coverage": "Of intervals or label sets.",
    "promotion_failed": "1 if the last promotion failed.",
    "silent": "1 during a silent trial.",
    "journal_up": "1 if the journal can be read and its last write succeeded.",
    "journal_rows": "Rows answered and stored.",
    "journal_outcomes": "Of those, the rows with an outcome.",
    "journal_trades": "Rows that the gate alone would trade.",
    "journal_trades_judged": "Of those, the rows whose outcome tells right from wrong.",
    "live_coverage": "Over about the last 1,000 outcomes.",
    "live_error": "Over about the last 1,000 judged trades.",
    "live_sensitivity": "Of about the last 1,000 positive rows, those not acted on as negative.",
    "live_specificity": "Of about the last 1,000 negative rows, those not acted on as positive.",
    "breaker_tripped": "1 while the breaker holds back trades, in any subgroup.",
    "halts": "The halts that people have put on the model, or on some of its rows.",
    "subgroup_live_coverage": "The same for one subgroup.",
    "subgroup_live_error": "The same for one subgroup.",
    "subgroup_breaker_tripped": "1 while the breaker holds back this subgroup's trades.",
    "profit": "Of the positions that any version sent, after costs.",
    "drawdown": "How far that profit lies below its peak.",
    "gate_profit": "What the gate's positions would have made, with no stop, limit or silence.",
    "subgroup_profit": "The same for one subgroup.",
    "subgroup_drawdown": "The same for one subgroup.",
    "subgroup_gate_profit": "The same for one subgroup.",
    "position_limit": "The largest position that is sent.",
    "drawdown_limit": "The drawdown that stops the model.",
    "stopped_by_limit": "1 while every row abstains with this reason.",
    "drift": "1 once live rows are shown to differ from the calibration rows.",
    "drift_moved": "1 for each signal that is shown to have moved.",
    "drift_input_moved": "1 for each input that is shown to have moved.",
    "reviews_open": "Cases that wait for a person.",
}


class Scrape:
    """Gathers one reply to GET /metrics. prometheus_client reads it through `collect`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = blocks
        self._gauges: dict[str, Metric] = {}

    def gauge(self, name: str, value: float | None, labels: Mapping[str, str]) -> None:
        """Adds a sample to the gauge demur_NAME, unless there is no value."""
        if value is not None:
            family = self._gauges.setdefault(name, Metric(f"demur_{name}", _HELP[name], "gauge"))
            family.add_sample(family.name, dict(labels), float(value))

    def add_model(self, ensemble: Ensemble, promotion_failed: bool, silent: bool) -> None:
        """Adds where a version runs, and what its bundle claims."""
        labels = _labels(ensemble)
        for provider, count in placement(ensemble.engine).items():
            self.gauge("nodes", count, labels | {"provider": provider})
        fell_back = bool(ensemble.passed_over) and ensemble.engine.provider == "cpu"
        self.gauge("gpu_passed_over", fell_back, labels)
        self.gauge("promotion_failed", promotion_failed, labels)
        self.gauge("silent", silent, labels)
        self.gauge("claimed_coverage", ensemble.head.coverage, labels)
        if promise := ensemble.manifest.promise:
            self.gauge("promised_error", promise.max_error, labels)
            self.gauge("promised_sensitivity", promise.sensitivity, labels)
            self.gauge("promised_specificity", promise.specificity, labels)
        self._add_thresholds(ensemble.manifest, labels)
        self._add_calibration(ensemble.manifest, labels)

    def add_status(self, ensemble: Ensemble, status: Mapping[str, Any]) -> None:
        """Adds what the journal knows of a version."""
        labels = _labels(ensemble)
        for name in _JOURNAL_COUNTS:
            self.gauge(f"journal_{name}", status[name], labels)
        for name in _STATUS_GAUGES:
            self.gauge(name, status[name], labels)
        self.gauge("halts", len(status["halts"]), labels)
        self._add_money("", status["money"], labels)
        self._add_limits(status, labels)

        # Names come from the bundle, and never from a caller.
        by_size = sorted(ensemble.manifest.subgroups, key=lambda subgroup: -subgroup.rows)
        subgroup_labels = {
            subgroup.name: labels | {"subgroup": subgroup.name}
            for subgroup in by_size[:_NAMED_SUBGROUPS]
        }
        for subgroup in status["subgroups"]:
            if subgroup["name"] in subgroup_labels:
                for name in _SUBGROUP_GAUGES:
                    self.gauge(
                        f"subgroup_{name}", subgroup[name], subgroup_labels[subgroup["name"]]
                    )
                self._add_money("subgroup_", subgroup["money"], subgroup_labels[subgroup["name"]])
        if status["drift"]:
            self._add_drift(status["drift"], labels, subgroup_labels)

    def collect(self) -> Iterator[Metric]:
        yield from families(self._blocks)
        yield from self._gauges.values()

    def text(self) -> bytes:
        return generate_latest(self)

    def _add_thresholds(self, manifest: Manifest, labels: dict[str, str]) -> None:
        for signal, limits in manifest.gate.items():
            for decision, limit in limits.items():
                limit_labels = labels | {"signal": signal, "decision": decision}
                if isinstance(limit, dict):
                    for target, value in limit.items():
                        self.gauge("threshold", value, limit_labels | {"target": target})
                else:
                    self.gauge("threshold", limit, limit_labels)

    def _add_calibration(self, manifest: Manifest, labels: dict[str, str]) -> None:
        calibration = manifest.calibration
        if not calibration:
            return
        for decision, share in calibration.decisions.items():
            self.gauge("calibration_decision_share", share, labels | {"decision": decision})
        for target, mean in zip(manifest.targets, calibration.disagreement, strict=True):
            target_labels = labels | {"target": target} if len(manifest.targets) > 1 else labels
            self.gauge("calibration_disagreement", mean, target_labels)

    def _add_money(
        self, prefix: str, money: Mapping[str, Any] | None, labels: dict[str, str]
    ) -> None:
        if money:
            for name in _MONEY_GAUGES:
                self.gauge(prefix + name, money[name], labels)

    def _add_limits(self, status: Mapping[str, Any], labels: dict[str, str]) -> None:
        limits = status["limits"]
        if not limits:
            return
        self.gauge("position_limit", limits["position"], labels)
        self.gauge("drawdown_limit", limits["drawdown"], labels)
        for reason in (DRAWDOWN, NEEDS_EDGE):
            self.gauge("stopped_by_limit", reason in limits["holding"], labels | {"reason": reason})

    def _add_drift(
        self,
        drift: Mapping[str, Any],
        labels: dict[str, str],
        subgroup_labels: Mapping[str, dict[str, str]],
    ) -> None:
        """Adds what moved. A subgroup with no labels counts as the whole model."""
        self.gauge("drift", drift["shown"], labels)
        moves, inputs = set(), set()
        for move in drift["moved"]:
            subgroup = move["subgroup"] if move["subgroup"] in subgroup_labels else ""
            if move["signal"]:
                moves.add((subgroup, move["signal"], move["direction"]))
            else:
                inputs.add((subgroup, move["input"]))
        for subgroup, signal, direction in sorted(moves):
            where = subgroup_labels.get(subgroup, labels)
            self.gauge("drift_moved", 1, where | {"signal": signal, "direction": direction})
        for subgroup, name in sorted(inputs):
            where = subgroup_labels.get(subgroup, labels)
            self.gauge("drift_input_moved", 1, where | {"input": name})


def _labels(ensemble: Ensemble) -> dict[str, str]:
    return {"model": ensemble.name, "version": ensemble.version}
