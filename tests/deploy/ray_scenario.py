"""Two Ray nodes on loopback. test_ray.py runs this in a network namespace of its own."""

import asyncio
import json
import os
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import httpx
import pytest
import ray
import yaml
from ray import serve
from ray.cluster_utils import Cluster
from ray.serve.schema import ServeDeploySchema

import demur
from demur.cluster import application
from demur.server.settings import Settings
from demur.transports.ray.replica import Replica
from support import keys
from support.commands import run
from support.server import raw_request, read_reply, samples, until

MODELS = Path(sys.argv[1])
ROWS = [[0.1 * index, -1.0, 0.5] for index in range(20)]
EXPECTED = demur.load(MODELS / "price").predict(ROWS).to_dict()["predictions"]
# Ray would look for a dead replica every 10 s, and give each that it stops 2 s.
PROMPT = {"health_check_period_s": 1, "graceful_shutdown_wait_loop_s": 0.1}
ADDRESS = ("127.0.0.1", 8000)
http = httpx.Client(base_url="http://{}:{}".format(*ADDRESS), timeout=60, trust_env=False)
KEY = keys.add(os.environ["DEMUR_KEYS"], "desk", "predict")
http.headers.update(keys.bearer(KEY))


def predict(headers=None):
    return http.post("/v1/models/price/predict", json={"instances": ROWS}, headers=headers)


def is_right(reply):
    for got, wanted in zip(reply.raise_for_status().json()["predictions"], EXPECTED, strict=True):
        assert got["decision"] == wanted["decision"]
        for field in ("mean", "epistemic_variance", "total_variance"):
            assert got[field] == pytest.approx(wanted[field], rel=1e-4, abs=1e-6)
    return True


def reply_with(status, text=""):
    """Predicts once, and returns the reply if it has this status and holds this text."""
    reply = predict()
    return reply if reply.status_code == status and text in reply.text else None


def running(deployment):
    controller = serve.context._get_global_client().get_serve_details()
    replicas = controller["applications"]["demur"]["deployments"][deployment]["replicas"]
    return [replica for replica in replicas if replica["state"] == "RUNNING"]


def answered():
    scrape = http.get("/metrics").text
    return sum(sample.value for sample in samples(scrape, "demur_requests_total", status="200"))


def replicas_scale_and_outlive_a_kill():
    config = yaml.safe_load((Path(__file__).parents[2] / "deploy/ray/serve.yaml").read_text())
    (app,) = config["applications"]
    app["args"]["models"] = str(MODELS)
    app["deployments"] = [
        deployment | PROMPT for deployment in (*app["deployments"], {"name": "tally"})
    ]
    app["deployments"][0]["autoscaling_config"] |= {
        "max_replicas": 3,
        "target_ongoing_requests": 1,
        "upscale_delay_s": 0,
        "metrics_interval_s": 0.5,
        "look_back_period_s": 2,
    }
    serve.context._get_global_client().deploy_apps(ServeDeploySchema(**config))
    until(
        lambda: getattr(serve.status().applications.get("demur"), "status", None) == "RUNNING",
        patience_s=180,  # Ray starts several processes in turn, and each imports everything
    )
    assert len({replica["node_id"] for replica in running("demur")}) == 2
    for _ in range(20):
        assert is_right(predict())
    until(lambda: answered() == 20)
    named_keys_hold_on_every_replica()
    assert http.get("/v2/models/price").json()["name"] == "price"
    assert http.post("/v1/models/price/predict", content=b"{").status_code == 400

    time.sleep(3)  # until both have reported
    victim = running("demur")[0]["pid"]
    os.kill(victim, 9)
    statuses = [predict().status_code for _ in range(20)]
    assert statuses.count(200) >= 19 and is_right(predict()), statuses
    assert answered() >= 20
    until(lambda: sum(replica["pid"] != victim for replica in running("demur")) == 2)

    # Requests that lack their last byte are load to Ray, and leave the cores to the new replica.
    body = json.dumps({"instances": ROWS}).encode()
    request = raw_request("price", body, headers=f"Authorization: Bearer {KEY}\r\n")
    with ExitStack() as stack:
        callers = [stack.enter_context(socket.create_connection(ADDRESS, 60)) for _ in range(24)]
        for caller in callers:
            caller.sendall(request[:-1])
        until(lambda: len(running("demur")) == 3)
        for caller in callers:
            caller.sendall(request[-1:])
            assert read_reply(stack.enter_context(caller.makefile("rb")))[0] == 200
    for _ in range(20):
        assert is_right(predict())
    serve.delete("demur")


def named_keys_hold_on_every_replica():
    file = Path(os.environ["DEMUR_KEYS"])
    for role, status in (("predict", 200), ("read", 403)):
        named = keys.bearer(keys.add(file, role, role))
        assert {predict(named).status_code for _ in range(10)} == {status}
        run("keys", "revoke", role, "--keys", file)
        assert {predict(named).status_code for _ in range(10)} == {401}
    for flag, status in (("--model=other", 404), ("--where=site=north", 403)):
        confined = keys.bearer(keys.add(file, "confined", "predict", more=[flag]))
        assert {predict(confined).status_code for _ in range(10)} == {status}
        run("keys", "revoke", "confined", "--keys", file)


def a_lost_member_is_503_until_it_is_back(cluster, second):
    hosts = [{"num_cpus": 0, "resources": {side: 1}} for side in ("first", "second")]
    del os.environ["DEMUR_KEYS"]
    serve.run(
        application({"models": MODELS, "provider": "cpu", "member_hosts": hosts}), name="demur"
    )
    assert running("members-0")[0]["node_id"] != running("members-1")[0]["node_id"]
    assert is_right(predict())
    without_a_key_replicas_keep_to_loopback()
    cluster.remove_node(second)
    lost = until(lambda: reply_with(503, "member"))
    assert lost.json()["code"] == "member-unavailable" and "[3, 4]" in lost.json()["error"]
    add_node(cluster, "second")
    assert is_right(until(lambda: reply_with(200)))


def without_a_key_replicas_keep_to_loopback():
    assert predict({"host": "rebound.test"}).status_code == 403
    assert http.get("/v1/models?verison=1").status_code == 422
    # In this process, since Ray would take seconds to move its proxy and to give up on a replica.
    proxy = serve.context._get_global_client().http_config
    with mock.patch.object(proxy, "host", "0.0.0.0"), pytest.raises(demur.DemurError, match="keys"):
        asyncio.run(Replica.__init__(mock.Mock(), Settings(MODELS), [], None, []))


async def a_replica_obeys_its_journal():
    """In this process, since PostgreSQL, which a cluster needs, doesn't start in this namespace."""
    url = f"sqlite:///{MODELS.parent}/journal.db"
    replica = Replica.__new__(Replica)
    settings = Settings(MODELS, api_key=KEY, journal=url)
    await replica.__init__(settings, [MODELS / "price/1"], mock.AsyncMock(), [])
    transport = httpx.ASGITransport(await replica(None))
    async with httpx.AsyncClient(transport=transport, headers=http.headers) as client:

        async def is_halted():
            address = "http://localhost/v1/models/price/predict"
            reply = await client.post(address, json={"instances": ROWS})
            return '"halted"' in reply.raise_for_status().text

        assert not await is_halted()
        run("halt", "price", "--why=a drill", "--journal", url)
        assert await is_halted()


def add_node(cluster, name):
    options = {"object_store_memory": 100 * 2**20, "include_dashboard": False, "no_monitor": True}
    return cluster.add_node(num_cpus=2, resources={name: 1, "TPU": 0}, **options)


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray must have no way out"
    cluster = Cluster()
    try:
        add_node(cluster, "first")
        second = add_node(cluster, "second")
        ray.init(cluster.address)
        serve.start(http_options={"host": "127.0.0.1"}, proxy_location="HeadOnly")
        replicas_scale_and_outlive_a_kill()
        a_lost_member_is_503_until_it_is_back(cluster, second)
        asyncio.run(a_replica_obeys_its_journal())
        print("Both scenarios passed.")
    finally:
        ray.shutdown()
        cluster.shutdown()
