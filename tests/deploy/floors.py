"""Prints the lowest versions that pyproject.toml allows, for the Makefile to install."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
# The other extras are too large to install a second time.
EXTRAS = ("grpc", "postgres", "report")


def pins():
    extras = [
        requirement for name in EXTRAS for requirement in PROJECT["optional-dependencies"][name]
    ]
    return [
        re.sub(">=", "==", requirement, count=1) for requirement in PROJECT["dependencies"] + extras
    ]


if __name__ == "__main__":
    print("\n".join(pins()))
