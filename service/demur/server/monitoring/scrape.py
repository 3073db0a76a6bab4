"""What a scrape returns: all workers' counts, and gauges of the models being served."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric

from demur.engine.engine import placement
from demur.pipeline.ensemble import Ensemble
from demur.server.monitoring.series import Block, families

_NAMED_SUBGROUPS = 100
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
    "drift": "1 once live rows are shown to differ from the calibration rows.",
    "drift_moved": "1 for each signal that is shown to have moved.",
    "reviews_open": "Cases that wait for a person.",
}


class Scrape:
    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks = blocks
        self._gauges: dict[str, Metric] = {}

    def gauge(self, name: str, value: float | None, labels: Mapping[str, str]) -> None:
        if value is not None:
            family = self._gauges.setdefault(name, Metric(f"demur_{name}", _HELP[name], "gauge"))
            family.add_sample(family.name, dict(labels), float(value))

    def add_model(self, ensemble: Ensemble, promotion_failed: bool) -> None:
        own, manifest = _labels(ensemble), ensemble.manifest
        several = len(manifest.targets) > 1
        for provider, count in placement(ensemble.engine).items():
            self.gauge("nodes", count, own | {"provider": provider})
        fell_back = bool(ensemble.passed_over) and ensemble.engine.provider == "cpu"
        self.gauge("gpu_passed_over", fell_back, own)
        self.gauge("promotion_failed", promotion_failed, own)
        self.gauge("claimed_coverage", ensemble.task.coverage, own)
        if promise := manifest.promise:
            self.gauge("promised_error", promise.max_error, own)
            self.gauge("promised_sensitivity", promise.sensitivity, own)
            self.gauge("promised_specificity", promise.specificity, own)
        for signal, limits in manifest.gate.items():
            for decision, limit in limits.items():
                named = own | {"signal": signal, "decision": decision}
                for target, value in limit.items() if isinstance(limit, dict) else [("", limit)]:
                    self.gauge("threshold", value, named | ({"target": target} if target else {}))
        if usual := manifest.calibration:
            for decision, share in usual.decisions.items():
                self.gauge("calibration_decision_share", share, own | {"decision": decision})
            for target, mean in zip(manifest.targets, usual.disagreement, strict=True):
                named = own | ({"target": target} if several else {})
                self.gauge("calibration_disagreement", mean, named)

    def add_status(self, ensemble: Ensemble, status: Mapping[str, Any]) -> None:
        for name in ("rows", "outcomes", "trades", "trades_judged"):
            self.gauge(f"journal_{name}", status[name], _labels(ensemble))
        live = (f"live_{it}" for it in ("coverage", "error", "sensitivity", "specificity"))
        for name in (*live, "breaker_tripped", "reviews_open"):
            self.gauge(name, status[name], _labels(ensemble))
        self.gauge("halts", len(status["halts"]), _labels(ensemble))
        # Names come from the bundle, and never from a caller.
        largest = sorted(ensemble.manifest.subgroups, key=lambda it: -it.rows)[:_NAMED_SUBGROUPS]
        named = {it.name: _labels(ensemble) | {"subgroup": it.name} for it in largest}
        for it in status["subgroups"]:
            for name in ("live_coverage", "live_error", "breaker_tripped") * (it["name"] in named):
                self.gauge(f"subgroup_{name}", it[name], named[it["name"]])
        if drift := status["drift"]:
            self.gauge("drift", drift["shown"], _labels(ensemble))
            moves = {
                (it["subgroup"] if it["subgroup"] in named else "", it["signal"], it["direction"])
                for it in drift["moved"]
            }
            for subgroup, signal, direction in sorted(moves):
                own = named.get(subgroup, _labels(ensemble))
                self.gauge("drift_moved", 1, own | {"signal": signal, "direction": direction})

    def collect(self) -> Iterator[Metric]:
        yield from families(self._blocks)
        yield from self._gauges.values()

    def text(self) -> bytes:
        return generate_latest(self)


def _labels(ensemble: Ensemble) -> dict[str, str]:
    return {"model": ensemble.name, "version": ensemble.version}
