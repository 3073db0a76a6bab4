"""The models and the worst requests of each kind, for benchmarks.neighbours."""

import base64
import gzip
import io
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks import harness
from PIL import Image
from tests.support import grpc_calls
from tests.support import onnx_members as members

_MARKET = Path(__file__).parents[1] / "models/market"
_CASES = json.loads((_MARKET / "requests.json").read_text())
ROWS = {case["decision"]: list(case["row"].values()) for case in _CASES}

_WIDTH = 1000
_CLASSES = 500
_SIDE = 224
_OUTCOMES = 10_000
_HUGE_ANSWERS = 12
_HUGE_ROWS = 500


@dataclass(frozen=True)
class Kind:
    name: str
    model: str
    most: int  # the size to try first. It is lowered until the server no longer gives 413.
    body: Callable[[int], bytes]
    route: str = "predict"  # or another of the model's, or "grpc". An empty body makes it a GET.
    headers: dict[str, str] = field(default_factory=dict)
    reads_replies: bool = True
    stored: Callable[[], Iterable[bytes]] = tuple  # the predictions that it is about


def make_models(root: Path) -> None:
    for name in ("neighbour", "desk"):
        shutil.copytree(_MARKET, root / name)
    members.bundle(members.mlps(_WIDTH, 16, 2), root / "wide", "mean,logvar")
    members.bundle(members.mlps(6, 1024, 1024, 2), root / "slow", "mean,logvar")
    classes = ",".join(f"class{number}" for number in range(_CLASSES))
    members.bundle(members.mlps(6, 16, _CLASSES), root / "classes", "logits", classes=classes)
    nodes = [("GlobalAveragePool", ["x"], "pooled"), ("Flatten", ["pooled"], "flat")]
    nodes.append(("MatMul", ["flat", "w"], "y"))
    graphs = [
        members.graph(nodes, {"w": members.normal_rows(3, 2, seed)}, (3, _SIDE, _SIDE))
        for seed in range(3)
    ]
    members.bundle(graphs, root / "pictures", "logits", classes="a,b", image=(_SIDE, _SIDE))


def kinds() -> list[Kind]:
    photograph = _saved(Image.new("RGB", (8000, 6000), "white"), "JPEG")
    transparent = _saved(Image.new("RGBA", (7000, 7000), "white"), "PNG")
    packed = {harness.TEXT_LENGTH: "100"}
    return [
        Kind("Held rows, each with 16 wordy keys", "desk", 10_000, _held_with_context),
        Kind("Rows, each with 16 long keys", "desk", 10_000, partial(_with_context, _long_keys)),
        Kind("Rows with detail", "desk", 10_000, _with_detail),
        Kind("The same, never read", "desk", 10_000, _with_detail, reads_replies=False),
        Kind("500 classes with detail", "classes", 10_000, _with_detail),
        Kind("Slow members", "slow", 10_000, lambda rows: _json([ROWS["trade"]] * rows)),
        Kind("1,000 features as JSON", "wide", 10_000, _wide_json),
        Kind(
            "The same in gzip",
            "wide",
            10_000,
            lambda rows: gzip.compress(_wide_json(rows), 1),
            headers={"content-encoding": "gzip"},
        ),
        Kind("The same as single bytes", "wide", 10_000, _wide_bytes, headers=packed),
        Kind("The same by gRPC", "wide", 8000, _wide_message, route="grpc"),
        Kind("Photographs of 48 megapixels", "pictures", 6, lambda n: _pictures([photograph] * n)),
        Kind("PNGs of 7000 x 7000", "pictures", 6, lambda n: _pictures([transparent] * n)),
        Kind("Noisy PNGs", "pictures", 120, lambda n: _pictures([_noise(270)] * n)),
        Kind(
            "A noisy PNG by gRPC, by its side",
            "pictures",
            3300,
            lambda side: grpc_calls.of_files("pictures", [_noise(side)]),
            route="grpc",
        ),
        _outcomes_by("symbol and date", _symbol_and_date),
        _outcomes_by("16 long keys", _long_keys),
        Kind("Outcomes for 500 classes", "classes", 3000, _labels, "outcomes", stored=_huge_cases),
        Kind("A page of the largest cases", "classes", 1, _nothing, "reviews", stored=_huge_cases),
        Kind(
            "One of them, with detail",
            "classes",
            1,
            _nothing,
            "reviews?id=0&row=0&detail=true",
            stored=_huge_cases,
        ),
    ]


def _outcomes_by(name: str, context_of: Callable[[int], dict[str, str]]) -> Kind:
    def stored() -> Iterator[bytes]:
        yield _with_context(context_of, _OUTCOMES)

    def body(rows: int) -> bytes:
        outcomes = [{"where": context_of(row), "value": 0.1} for row in range(rows)]
        return json.dumps({"outcomes": outcomes}).encode()

    return Kind(f"Outcomes by {name}", "desk", _OUTCOMES, body, "outcomes", stored=stored)


def _with_context(context_of: Callable[[int], dict[str, str]], rows: int) -> bytes:
    return _json([ROWS["trade"]] * rows, context=list(map(context_of, range(rows))))


def _symbol_and_date(row: int) -> dict[str, str]:
    return {"symbol": f"S{row}", "date": "2024-01-31"}


def _long_keys(row: int) -> dict[str, str]:
    return {f"key{key}": f"{key} {row} ".ljust(190, "x") for key in range(16)}


def _huge_cases() -> Iterator[bytes]:
    for id in range(_HUGE_ANSWERS):
        yield _json([ROWS["trade"]] * _HUGE_ROWS, id=str(id), detail=True)


def _labels(rows: int) -> bytes:
    places = (divmod(number, _HUGE_ROWS) for number in range(rows))
    outcomes = [{"id": str(id), "row": row, "value": "class0"} for id, row in places]
    return json.dumps({"outcomes": outcomes}).encode()


def _nothing(_: int) -> bytes:
    return b""


def _held_with_context(rows: int) -> bytes:
    contexts = [
        {f"key{key}": " ".join(f"{word}{key}r{row}" for word in "abcdef") for key in range(16)}
        for row in range(rows)
    ]
    return _json([ROWS["human-review"]] * rows, context=contexts)


def _with_detail(rows: int) -> bytes:
    return _json([ROWS["trade"]] * rows, detail=True)


def _wide_json(rows: int) -> bytes:
    return _json([[1] * _WIDTH] * rows)


def _wide_bytes(rows: int) -> bytes:
    return _json([{"datatype": "INT8", "shape": [rows, _WIDTH]}]).ljust(100) + bytes(rows * _WIDTH)


def _wide_message(rows: int) -> bytes:
    values = members.normal_rows(rows, _WIDTH).astype("<f4")
    return grpc_calls.message("wide", "FP32", values.shape, values.tobytes())


def _noise(side: int) -> bytes:
    values = np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)
    return _saved(Image.fromarray(values), "PNG")


def _saved(image: Image.Image, format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def _pictures(files: list[bytes]) -> bytes:
    return _json([{"b64": base64.b64encode(file).decode()} for file in files])


def _json(instances: list[object], **options: object) -> bytes:
    return json.dumps({"instances": instances, **options}, separators=(",", ":")).encode()
