"""`--check`: whether a release pipeline may go on."""

from pathlib import Path

from demur.bundle import repository
from demur.errors import PromiseError
from demur.offline.tasks.scoring import Facts


def require_promise(evidence: Facts) -> None:
    """It passes only on evidence that the promise is kept."""
    verdict = evidence["verdict"]
    if verdict["state"] == "none":
        raise PromiseError(
            "--check failed: this version makes no promise to check. Calibrate it with "
            "--max-error, --sensitivity or --specificity."
        )
    if verdict["state"] != "kept":
        raise PromiseError(f"--check failed. {verdict['text']}")


def require_one_meaning(path: Path) -> None:
    """Or a pipeline would pass the current version, and then promote the highest untested."""
    newest = repository.highest(path)
    if newest != path and (current := repository.current_of_model(path)) != newest:
        raise PromiseError(
            f"--check needs to be told which version: {current} is the current one, and {newest} "
            "the highest."
        )
