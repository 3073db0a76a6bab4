"""A server that several sites and models share, with keys that are confined to some of them."""

import contextlib
import shutil

from . import keys, labelled, panels
from .keys import bearer
from .server import Server

ROLES = ("predict", "outcomes", "review", "operate", "read")
CALM = [0.5, 0.0, -1.5]  # which `ward` trades, with a mean of 1
CONFINED = {
    "north": ["--model=ward", "--model=held", "--where=site=North"],
    "desk": ["--model=desk", "--model=orders"],
}


def make_models(root):
    """`ward` has the subgroups `panels.SITES`, and `desk` a promise. The rest hold every row."""
    panels.by_site(root / "ward")
    for name in ("held", "orders", "rival"):
        labelled.ungated(root / name)
    labelled.promised(root / "desk", seed=3)
    return root


@contextlib.contextmanager
def serving(models, folder, journal, without=()):
    """Its client has a key that isn't confined, and `keys` has the headers of those that are."""
    root = shutil.copytree(models, folder / "models", ignore=shutil.ignore_patterns(*without))
    file = folder / "keys.json"
    headers = {
        name: bearer(keys.add(file, name, *ROLES, more=flags)) for name, flags in CONFINED.items()
    }
    centre = bearer(keys.add(file, "centre", *ROLES))
    with Server("serve", root, "--journal", journal, "--keys", file, "--grpc-port", 0) as server:
        server.http.headers.update(centre)
        server.journal, server.file, server.keys, server.models = journal, file, headers, root
        yield server
    assert "Traceback" not in server.log


def err_at(server, site, id, headers=None, rows=150):
    """Sends `ward` so many wrong trades that the site's breaker trips."""
    body = {"instances": [CALM] * rows, "id": id, "context": {"site": site}}
    server.http.post("/v1/models/ward/predict", json=body, headers=headers).raise_for_status()
    outcomes = {"outcomes": [{"id": id, "row": row, "value": 50} for row in range(rows)]}
    server.http.post("/v1/models/ward/outcomes", json=outcomes, headers=headers).raise_for_status()
