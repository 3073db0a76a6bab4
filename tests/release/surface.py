"""Lists what a user's program can rely on, seen from outside, as one fact a line."""

import functools
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

import demur
import demur.export
from support import labelled
from support.commands import run
from support.server import demur as command

ROW, UNSURE, FAR = [1.2, -1.0, 0.0], [0.01, 0.0, 0.0], [9.0, 9.0, 0.0]
NOT_ABOUT_JSON = {"architecture.md", "commands.md", "evidence.md", "python.md"}
_KINDS = {bool: "boolean", int: "number", float: "number", str: "text"}


def printed(*arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def documented_words():
    """Returns the words that the manual's pages for users set in backticks."""
    pages = (Path(__file__).parents[2] / "docs").rglob("*.md")
    text = "\n".join(page.read_text() for page in pages if page.name not in NOT_ABOUT_JSON)
    spans = re.findall(r"`([^`\n]+)`", text)
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def fields(place, value):
    """Yields the path and the type of each field of some JSON that the manual names."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in documented_words():
                yield from fields(f"{place}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from fields(f"{place}[]", item)
    elif value is not None:
        yield f"{place} is {_KINDS[type(value)]}"
    yield place


def unimplied(facts):
    """Without the lines that only say that a field is there, where another says more of it."""
    implied = {fact[: mark.start()] for fact in facts for mark in re.finditer(r" is |\.|\[", fact)}
    return sorted(facts - implied)


def commands(*words):
    name = " ".join(("demur", *words))
    usage, _, subcommands = run(*words, "--help").partition("\nCommands:\n")
    needed = []
    for entry in re.split(r"\n  (?=\S)", usage.partition("\nOptions:")[2])[1:]:
        entry = " ".join(entry.split())
        flag = re.search(r"--[\w-]+", entry)[0]
        yield f"{name} {flag}"
        for variable in re.findall(r"var: (DEMUR_\w+)", entry):
            yield f"{name} {flag} reads {variable}"
        for default in re.findall(r"default: ([^];]+)", entry):
            yield f"{name} {flag} is {default}"
        for choices in re.findall(r"<(\w+(?:\|\w+)+)>", entry):
            yield from (f"{name} {flag} {choice}" for choice in choices.split("|"))
        if entry.endswith("required]"):
            needed.append(flag)
    yield f"{name} needs only {' '.join(sorted(needed)) or 'its arguments'}"
    yield from (f"{name} reads {variable}" for variable in re.findall(r"DEMUR_\w+", usage))
    for word in re.findall(r"^  (\w+)", subcommands, re.MULTILINE):
        yield from commands(*words, word)


def python():
    # In a process of its own, because Ray's import is loud.
    subprocess.run([sys.executable, "-c", "from demur.cluster import application"], check=True)
    yield "demur.cluster:application"
    public = {}
    for module in (demur, demur.export):
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, kind in list(public.items()):
        if inspect.isclass(kind):
            attributes = [attribute for attribute in vars(kind) if not attribute.startswith("_")]
            public |= {f"{name}.{attribute}": getattr(kind, attribute) for attribute in attributes}
    for name, value in public.items():
        yield name
        if inspect.isfunction(value) or value in (demur.Client, demur.DemurError):
            parameters = inspect.signature(value).parameters.values()
            needed = []
            for place, parameter in enumerate(parameters):
                if parameter.default is parameter.empty:
                    needed.append(parameter.name)
                    yield f"{name} takes {parameter.name}"
                else:
                    yield f"{name} takes {parameter.name}={parameter.default!r}"
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"{name} takes {parameter.name} at {place}"
            yield f"{name} needs only {needed}"


def http(server):
    def ask(method, path, body=None, about="", **headers):
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        reply = server.http.request(method, path, content=content, headers=headers)
        name = f"{method} {path}{about}: {reply.status_code}"
        yield name
        yield from (
            f"{name} has {header}"
            for header in ("allow", "www-authenticate")
            if header in reply.headers
        )
        if reply.headers["content-type"] == "application/json" and path != "/openapi.json":
            yield from fields(f"{name} body", reply.json())
            if reply.is_error:
                yield f"{name} {reply.json()['code']}"

    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        yield from (f"{method.upper()} {path} is described" for method in methods)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": ROW}
    for model, value in (("gauge", 0.5), ("sorter", "yes")):
        rows = {"instances": [ROW, UNSURE, FAR], "id": "seen", "detail": True, "timeout_ms": 60000}
        for path in (f"models/{model}", f"models/{model}/versions/2"):
            yield from ask("POST", f"/v1/{path}/predict", rows)
            yield from ask("POST", f"/v2/{path}/infer", {"inputs": [tensor]})
            for route in (f"/v1/{path}", f"/v2/{path}", f"/v2/{path}/ready"):
                yield from ask("GET", route)
        for tensors, listed in server.http.get(f"/v2/models/{model}").json().items():
            if tensors in ("inputs", "outputs"):
                yield from (
                    f"{model} {tensors} {json.dumps(one, sort_keys=True)}" for one in listed
                )
        outcomes = {"outcomes": [{"id": "seen", "row": 0, "value": value}]}
        yield from ask("POST", f"/v1/models/{model}/outcomes", outcomes)
    sorter, verdict = "/v1/models/sorter", {"id": "seen", "row": 1, "verdict": "override"}
    verdict |= {"value": "no", "note": "a note", "reviewer": "a name"}
    for path in (
        *("/v1/models", "/v2", "/docs", "/openapi.json", "/ui", "/metrics", "/nowhere"),
        *(f"{root}/health/{probe}" for root in ("", "/v2") for probe in ("live", "ready")),
        *("/v1/reviews?model=sorter&limit=1&after=0-0", "/v1/overview?hours=2"),
        *(f"{sorter}/reviews?id=seen&row=1&detail=true", f"{sorter}/reviews", f"{sorter}/predict"),
    ):
        yield from ask("GET", path)
    yield from ask("POST", "/v2/repository/index")
    yield from ask("POST", f"{sorter}/reviews", verdict)
    yield from ask("POST", f"{sorter}/reviews", verdict | {"value": "yes"}, " again")
    yield from ask("POST", f"{sorter}/reviews", verdict, " from afar", origin="http://other.test")
    yield from ask("POST", f"{sorter}/breaker/reset?version=2")
    yield from ask("POST", f"{sorter}/predict", {}, " with no key", authorization="")
    for about, body in {
        "no JSON": b"{",
        "no rows": {"instances": []},
        "text": {"instances": [[1, "2", 3]]},
        "a used id": {"instances": [ROW], "id": "seen"},
        "10,001 rows": {"instances": [ROW] * 10_001},
        "no time": {"instances": [ROW], "timeout_ms": 1e-6},
    }.items():
        yield from ask("POST", f"{sorter}/predict", body, f" with {about}")


def metrics(server, models):
    printed("promote", models / "gauge/3", "--shadow")
    for family in text_string_to_metric_families(httpx.get(f"{server.url}/metrics").text):
        for sample in family.samples:
            name = f"{family.type} {sample.name}"
            yield from (f"{name} by {label}" for label in sample.labels)
            for label in ("decision", "reason", "signal", "status", "part"):
                if label in sample.labels:
                    yield f"{name} with {label}={sample.labels[label]}"


def outputs(models, journal, folder):
    """What commands print for programs, and the columns of the files that they write."""
    for model, rows in (("gauge", labelled.number_rows(60)), ("sorter", labelled.class_rows(60))):
        data = labelled.saved(rows.assign(ward="east"), folder / f"{model}.csv")
        more = ["--target", "y", "--by", "ward", "--shifted", data, "--adversarial", 0.01]
        for name, *arguments in (["inspect"], ["predict", data], ["evaluate", data, *more]):
            output = json.loads(printed(name, models / model / "2", *arguments, "--json"))
            yield from fields(f"{name} {model}", output)
        header = printed("predict", models / model / "2", data, "--detail").partition("\n")[0]
        yield from (f"predict {model} column {column}" for column in header.split(","))
    for options in ([], ["--labelled"]):
        out = folder / f"{len(options)}.parquet"
        printed("journal", "export", "sorter", "--out", out, "--journal", journal, *options)
        yield from (f"journal export {options} column {column}" for column in pd.read_parquet(out))
    for name, *arguments in (["status"], ["replay", models / "gauge", "kept"]):
        output = json.loads(printed("journal", name, *arguments, "--journal", journal, "--json"))
        yield from fields(f"journal {name}", output)
    bench = printed("bench", models / "gauge", "--provider", "cpu", "--seconds", 0.01, "--json")
    yield from fields("bench", json.loads(bench))
