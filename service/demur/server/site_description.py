"""A model's description as a site's key gets it. A field that isn't listed here is left out."""

from typing import Any

from demur.core.confinement import Confinement
from demur.core.subgroups import Subgroups
from demur.pipeline.ensemble import Ensemble

# What it takes to call the model and to read its answers.
_FIELDS = (
    "name",
    "version",
    "versions",
    "shadow",
    "silent",
    "sha256",
    "task",
    "method",
    "head",
    "members",
    "targets",
    "classes",
    "levels",
    "positive",
    "cuts",
    "edge",
    "words",
    "intended_use",
    "signals",
    "gate",
    "gate_source",
    "coverage",
    "interval_method",
    "context",
    "provider",
)
_OF_THE_CALIBRATION = ("coverage", "time_column", "daily", "group_columns", "by")
_OF_THE_PROMISE = (
    "max_error",
    "confidence",
    "tolerance",
    "max_miss",
    "on_training_rows",
    "by",
    "positive",
    "sensitivity",
    "specificity",
    "edge",
)


def for_site(described: dict[str, Any], ensemble: Ensemble, site: Confinement) -> dict[str, Any]:
    """Leaves out the other sites' names, and every count of rows but the site's own."""
    calibration, promise, schema = (
        described[name] for name in ("calibration", "promise", "schema")
    )
    if calibration:
        own = site.own_subgroup(Subgroups(ensemble.manifest))
        subgroups = [] if own is None else [calibration["subgroups"][own - 1]]
        calibration = {name: calibration[name] for name in _OF_THE_CALIBRATION}
        calibration["subgroups"] = subgroups
    categories = {
        feature: [name for name in names if site.searches({feature: name})]
        for feature, names in schema["categories"].items()
    }
    return {name: described[name] for name in _FIELDS} | {
        "schema": schema | {"categories": categories},
        "calibration": calibration,
        "promise": promise and {name: promise[name] for name in _OF_THE_PROMISE},
    }
