"""`--check`: whether a release pipeline may go on."""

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
