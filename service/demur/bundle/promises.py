"""A version's promise in words, and the kinds of promise by which two versions are compared."""

from demur.bundle.manifest import Manifest
from demur.core.records import Promise
from demur.core.words import Words
from demur.errors import quoted
from demur.rules.rule import Rule

_TRADED = " rows that trade as another class"
_ACTED_ON = " rows that are acted on as another class"


def promise_of(manifest: Manifest) -> str | None:
    """States a version's promise, in its own words for the decisions."""
    if manifest.promise is None:
        return None
    return promise_text(manifest.promise, manifest.make_task().rule, Words(manifest.words))


def promise_text(promise: Promise, rule: Rule, words: Words) -> str:
    """States a promise about a rule's errors as a sentence."""
    limits = ", and ".join(
        f"at most {100 * share:g}% of {what}"
        for share, what in rule.limits_in_words(promise, words)
    )
    where = f", in every subgroup by {promise.by}" if promise.by else ""
    text = f"With {100 * promise.confidence:g}% confidence, {limits}{where}."
    if promise.on_training_rows:
        text += " This is unproven: rows that trained the model were among those that tested it."
    return text


def kinds(manifest: Manifest) -> set[str]:
    """Names each thing that a version promises, whatever the limit.

    Rollouts store these words, so they never change.
    """
    promised = set()
    for bound in manifest.bounds:
        if bound.of_class is None:
            promised.add(manifest.rule_type.errors_promised)
            continue
        promised.add(quoted(bound.of_class) + _TRADED)
        if bound.counts_reduce:
            promised.add(quoted(bound.of_class) + _ACTED_ON)
    if manifest.promise and manifest.promise.by:
        promised.add(f"each subgroup by {manifest.promise.by.casefold()}")
    return promised


def in_words(lost: set[str]) -> str:
    """Names some kinds of promise in a phrase, leaving out those that others imply."""
    implied = {kind.replace(_ACTED_ON, _TRADED) for kind in lost if kind.endswith(_ACTED_ON)}
    return "the promise about " + ", and about ".join(sorted(lost - implied))
