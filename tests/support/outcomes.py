"""Tells a server with a journal what its rows turned out to be, and asks how it stands."""

from support import labelled

SURE = [1.2, -1.0, 0.0]  # traded as yes
TRADING, STOPPED = {("trade", "trade", 1)}, {("abstain", "trade", 0, "breaker")}


def send(server, model, *outcomes):
    return server.http.post(f"/v1/models/{model}/outcomes", json={"outcomes": list(outcomes)})


def standing(server, model):
    models = server.http.get("/v1/overview").json()["models"]
    return next(entry for entry in models if entry["model"] == model)


def answer_and_judge(server, model, rows, version=None):
    path = model if version is None else f"{model}/versions/{version}"
    reply = server.predict(path, rows[labelled.FEATURES].values.tolist()).json()
    outcomes = [{"id": reply["id"], "row": row, "value": y} for row, y in enumerate(rows.y)]
    assert send(server, model, *outcomes[::-1]).json() == {"recorded": len(rows), "repeated": 0}
    return reply["predictions"]


def trip(server, model="sorter"):
    answer_and_judge(server, model, labelled.class_rows(600, seed=4, bias=-3))
    assert decisions(server, model) == STOPPED


def decisions(server, model="sorter"):
    """From new connections, so that every worker is asked."""
    seen = set()
    path = f"/v1/models/{model}/predict"
    for _ in range(8):
        reply = server.http.post(path, json={"instances": [SURE]}, headers={"connection": "close"})
        (answer,) = reply.json()["predictions"]
        reasons = [reason["code"] for reason in answer["reasons"]]
        seen.add((answer["decision"], answer["gate_decision"], answer["size"], *reasons))
    return seen
