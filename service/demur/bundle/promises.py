"""Compares the promises of two versions, whatever their limits."""

from demur.bundle.manifest import Manifest
from demur.errors import quoted


def kinds(manifest: Manifest) -> set[str]:
    """Each thing that a version promises, in words. Rollouts store them, so they never change."""
    promise, found = manifest.promise, set[str]()
    if promise is None:
        return found
    for bound in manifest.bounds:
        if bound.of_class is None:
            found.add("wrong trades" if promise.edge is None else "losing trades")
            continue
        found.add(f"{quoted(bound.of_class)} rows that trade as another class")
        if bound.counts_reduce:
            found.add(f"{quoted(bound.of_class)} rows that are acted on as another class")
    if promise.by:
        found.add(f"each subgroup by {promise.by.casefold()}")
    return found


def in_words(lost: set[str]) -> str:
    return "the promise about " + ", and about ".join(sorted(lost))
