"""`--check`: whether a release pipeline may go on."""

from demur.errors import PromiseError
from demur.offline.tasks.scoring import Facts, log


def require_promise(evidence: Facts) -> None:
    """A version with no promise fails too, since a check that can't fail protects nothing."""
    state = evidence["verdict"]["state"]
    if state == "broken":
        raise PromiseError(f"--check failed. {evidence['verdict']['text']}")
    if state == "none":
        raise PromiseError(
            "--check failed: this version makes no promise to check. Calibrate it with "
            "--max-error, --sensitivity or --specificity."
        )
    if state == "unclear":
        log.warning("--check passes, though these rows can't show that the promise is kept.")
