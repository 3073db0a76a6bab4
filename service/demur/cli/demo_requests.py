"""Where the demo models are, and the requests that `demur demo` offers."""

import json
import shlex
from pathlib import Path

_FILE = "requests.json"
_NOTICE = "These models show the tool. They are no trading or medical advice."
_TOUR = "To see a model's whole life on a simulated desk, run `make tour` or `demur tour`."


def repository() -> Path:
    """Returns the folder of the demo models."""
    package = Path(__file__).parents[1]
    shipped = package / "demo_models"
    return shipped if shipped.is_dir() else package.parents[1] / "models"  # an editable install


def write_banner(folder: Path) -> Path:
    """Writes what the demo's page says at its top, and returns the file."""
    path = folder / "banner.txt"
    path.write_text(f"{_NOTICE}\n{_TOUR}", encoding="utf-8")
    return path


def show(url: str, with_key: bool) -> None:
    """Prints a curl command for each of the demo's requests."""
    key = ' -H "Authorization: Bearer $DEMUR_API_KEY"' if with_key else ""
    lines = [
        "",
        _NOTICE,
        f"Paste these real rows into another terminal, or open {url}/docs",
        f"Rows held for a person wait at {url}/ui",
        "",
    ]
    for path in sorted(repository().glob(f"*/{_FILE}"), reverse=True):
        for case in json.loads(path.read_text(encoding="utf-8")):
            body = json.dumps({"instances": [case["row"]]}, separators=(",", ":"))
            command = f"curl {url}/v1/models/{path.parent.name}/predict{key} -d {shlex.quote(body)}"
            lines += [f"# {case['decision']}: {case['about']}", command, ""]
    print("\n".join([*lines, _TOUR]), flush=True)
