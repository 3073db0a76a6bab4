"""Spells the options in a message as command-line flags.

The library names an option as a Python keyword in backticks, such as `max_error=` or
`head="mean"`. A command shows the same message with --max-error or --head mean.
"""

import re

_KEYWORD = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)=(?P<value>[^`]*)`")

# The keywords whose flag has another name.
_FLAG_NAMES = {
    "count": "members",  # in `export`, where `members` are the networks themselves
}


def with_flags(message: str) -> str:
    """Rewrites each keyword in a message as its flag.

    >>> with_flags('`max_error=` needs `tolerance=0.5`, or `head="mean"` and `fit_noise=True`.')
    '--max-error needs --tolerance 0.5, or --head mean and --fit-noise.'
    """
    return _KEYWORD.sub(_as_flag, message)


def _as_flag(keyword: re.Match[str]) -> str:
    name = _FLAG_NAMES.get(keyword["name"], keyword["name"]).replace("_", "-")
    value = keyword["value"].strip("\"'")
    if value in ("", "True"):
        return f"--{name}"
    if value == "False":
        return f"--no-{name}"
    return f"--{name} {value}"
