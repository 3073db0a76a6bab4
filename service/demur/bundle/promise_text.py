"""A promise in words."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from demur.bundle.words import Words
from demur.errors import quoted

if TYPE_CHECKING:
    from demur.bundle.manifest import Manifest


def promise_of(manifest: "Manifest") -> str | None:
    if manifest.promise is None:
        return None
    return promise_text(manifest.promise.model_dump(), Words(manifest.words))


def promise_text(promise: Mapping[str, Any], words: Words) -> str:
    limits = ", and ".join(
        f"at most {100 * share:g}% of {what}" for share, what in _limits(promise, words)
    )
    caveat = " This is unproven: rows that trained the model were among those that tested it."
    where = f", in every subgroup by {promise['by']}" if promise["by"] else ""
    said = f"With {100 * promise['confidence']:g}% confidence, {limits}{where}."
    return said + (caveat if promise["on_training_rows"] else "")


def _limits(promise: Mapping[str, Any], words: Words) -> Iterator[tuple[float, str]]:
    positive = quoted(promise["positive"])
    if promise["sensitivity"]:
        yield (
            1 - promise["sensitivity"],
            f"the rows that are {positive} are acted on as the other class",
        )
    if promise["specificity"]:
        yield (
            1 - promise["specificity"],
            f"the rows that are not {positive} are acted on as {positive}",
        )
    if promise["max_error"]:
        yield promise["max_error"], f"{words.trades} {_error(promise)}"
    for name, limit in promise["max_miss"].items():
        yield limit, f"true {name} rows are {words.traded} under a wrong label"


def _error(promise: Mapping[str, Any]) -> str:
    if promise["edge"] is not None:
        return f"lose after a cost of {promise['edge']:g}, or the row's own"
    tolerance = " / ".join(f"{value:g}" for value in promise["tolerance"] or ())
    return f"are off by more than {tolerance}" if tolerance else "have a wrong label"
