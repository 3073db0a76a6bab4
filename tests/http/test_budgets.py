"""Each queue has a limit, and no model or request can use up what the others need."""

import asyncio
import contextlib
import functools
import gc
import json
import random
import re
import select
import socket
import sys
import threading
import time

import grpc
import numpy as np
import pytest

from demur.engine.choices import ON_CPU
from demur.errors import BusyError
from demur.pipeline.ensemble import Ensemble
from demur.server.budget import Budget
from demur.server.costs import RowCost, RowCosts
from demur.server.held_bodies import HeldBodies
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.grpc.intake import Intake
from demur.transports.http.predict import read_request
from support import grpc_calls
from support.data_plane import answer, served_alone
from support.server import Server, raw_request, read_reply, until

MB = 2**20
ROW = np.zeros((1, 3))


@pytest.fixture(scope="module")
def tight(repository):
    limits = ["--request-memory-mb", 100, "--max-body-mb", 1]
    with Server("serve", repository, *limits, "--grpc-port", 0) as server:
        server.grpc_port = int(re.search(r"gRPC listens on \S+:(\d+)", server.log)[1])
        yield server
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def ensembles(repository):
    return [Ensemble(repository / path, ON_CPU) for path in ("price/2", "ward/1")]


@pytest.mark.parametrize("seed", range(5))
def test_the_budget_is_never_overdrawn_and_every_claim_gets_its_turn(seed):
    async def main():
        draw = random.Random(seed)
        budget = Budget(64 * MB, 60)
        claims = []
        for _ in range(300):
            if claims and draw.random() < 0.45:
                budget.release(claims.pop(draw.randrange(len(claims))))
            else:
                size = draw.choice([MB, 5 * MB, 20 * MB, budget.most])
                claims.append(budget.ask(draw.choice("abc"), size, lambda _: None))
            assert sum(claim.size for claim in claims if claim.granted) <= 64 * MB
        while claims:
            granted = next(claim for claim in claims if claim.granted)
            claims.remove(granted)
            budget.release(granted)
        assert budget.ask("a", budget.most, None).granted

    asyncio.run(main())


def test_a_model_that_has_taken_its_share_leaves_room_and_its_next_request_gets_503():
    async def main():
        budget = Budget(64 * MB, 0.01)
        refusal = asyncio.Future()
        assert budget.ask("greedy", budget.most, None).granted
        assert not budget.ask("greedy", 3 * MB, refusal.set_result).granted
        assert budget.ask("other", 12 * MB, None).granted
        assert budget.ask("greedy", MB, None).granted  # a small request
        assert isinstance(await refusal, BusyError)

    asyncio.run(main())


def test_outcomes_wait_for_memory_and_give_it_back_however_they_end():
    async def record(budget):
        async with budget.claimed("desk", 2 * budget.most):
            return "recorded"

    async def main():
        budget = Budget(64 * MB, 0.01)
        others = budget.ask("desk", budget.most, None)
        with pytest.raises(BusyError):
            await record(budget)
        left = asyncio.create_task(record(budget))
        await asyncio.sleep(0)
        budget.release(others)
        left.cancel()  # just as its turn has come
        await asyncio.wait([left])
        assert await record(budget) == "recorded"

    asyncio.run(main())


def test_one_models_bodies_leave_room_for_another_and_for_a_halt():
    bodies = HeldBodies(8 * MB)
    with contextlib.ExitStack() as held:

        def hold(model, size):
            bodies.grow(held.enter_context(bodies.holding(model)), size)

        for _ in range(3):
            hold("greedy", 8 * MB)
        with bodies.holding("greedy") as refused, pytest.raises(BusyError):
            bodies.grow(refused, MB)
        hold("other", 6 * MB)
        with pytest.raises(BusyError):
            hold("third", 4 * MB)
        hold("", 100)


def test_slow_reading_holds_up_no_other_model_and_its_own_queue_has_a_time_limit(ensembles):
    begun, freed = threading.Event(), threading.Event()

    def slowly():
        begun.set()
        freed.wait()
        return ROW

    async def main():
        slow, other = served_alone(ensembles[0]), served_alone(ensembles[1])
        try:
            first = answer(slow, ROW, slowly, bulky=True)
            await asyncio.to_thread(begun.wait)
            slow.queue_s = 0
            second = answer(slow, ROW, bulky=True)
            assert (await answer(other, ROW, bulky=True)).model == "ward"
        finally:
            freed.set()
        assert (await first).model == "price"
        assert isinstance(await second, BusyError)

    asyncio.run(main())


def test_a_request_past_its_deadline_keeps_its_memory_until_its_reading_ends(ensembles):
    begun, freed = threading.Event(), threading.Event()
    cost = RowCost(seconds=1e-6, bytes=40 * MB)

    def slowly():
        begun.set()
        freed.wait()
        return ROW

    async def main():
        budget = Budget(64 * MB, 60)
        served = served_alone(ensembles[0], RowCosts(cost, cost), budget)
        try:
            late = answer(served, ROW, slowly, bulky=True, timeout_ms=1)
            begun.wait()
            assert (await late).status == 504
            turn = asyncio.Future()
            following = budget.ask("price", 40 * MB, turn.set_result)
            assert not following.granted
        finally:
            freed.set()
        assert await turn is None

    asyncio.run(main())


@pytest.mark.parametrize("shape", [[2, 3], [3, 2], [2, 4]], ids=["sound", "faulty", "short"])
def test_a_body_leaves_memory_without_a_collection(repository, shape):
    text = json.dumps({"instances": [{"datatype": "FP32", "shape": shape}]}).encode()
    body = text + bytes(24)

    @contextlib.asynccontextmanager
    async def received(served):
        yield read_request(body, len(text), served.ensemble, 10)

    async def main():
        service = Service(Settings(repository=repository), [repository / "price/1"])
        await service.start()
        before = sys.getrefcount(body)
        outcome = await service.plane.predict("price", None, time.perf_counter(), received)
        await asyncio.sleep(0)
        assert isinstance(outcome, bytes) == (shape == [2, 3])
        assert sys.getrefcount(body) == before

    gc.disable()
    try:
        asyncio.run(main())
    finally:
        gc.enable()


def test_a_request_that_would_take_too_much_memory_is_told_so(tight):
    refused = tight.predict("ward", [[0, 0, 0]] * 10_000, detail=True)
    assert refused.status_code == 413 and "--request-memory-mb" in refused.text
    assert tight.predict("ward", [[0, 0, 0]] * 10_000).status_code == 200


def test_replies_that_nobody_takes_count_against_the_budget(tight):
    body = json.dumps({"instances": [[0, 0, 0]] * 10_000}).encode()
    stalled = json.dumps({"instances": [[0, 0, 0]] * 6000, "detail": True}).encode()

    def status_unread(connections, sent):
        connection = connections.enter_context(socket.socket())
        # A small window and small segments keep the reply from resting in the kernel.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
        connection.connect(("127.0.0.1", tight.port))
        connection.sendall(raw_request("ward", sent))
        return int(connection.recv(12, socket.MSG_WAITALL).split()[1])

    with contextlib.ExitStack() as connections:
        assert any(status_unread(connections, stalled) == 503 for _ in range(20))
        assert tight.predict("ward", [[0, 0, 0]]).status_code == 200
    with tight.connect() as connection:
        connection.sendall(raw_request("ward", body))
        assert read_reply(connection.makefile("rb"))[0] == 200


def test_only_four_grpc_messages_arrive_at_once_and_a_small_sender_goes_first():
    async def main():
        intake = Intake(60)
        order = []
        arriving = []

        async def read(peer):
            order.append(peer)
            arriving.append(peer)
            assert len(arriving) <= 4
            await asyncio.sleep(0)
            arriving.remove(peer)
            return b"small" if peer == "desk" else bytes(MB)

        async def call(peer):
            return await intake.message(peer, functools.partial(read, peer))

        await call("desk")
        await asyncio.gather(*map(call, [*"abcdefghij", "desk", "desk"]))
        return order

    assert asyncio.run(main()) == ["desk", *"abc", "desk", "desk", *"defghij"]


def test_grpc_calls_whose_message_never_comes_keep_out_no_other(tight):
    freed = threading.Event()

    def nothing():
        freed.wait()
        yield from ()

    lone_row = grpc_calls.message("price", "FP32", [1, 3], bytes(12))
    with grpc_calls.channel(tight.grpc_port) as channel:
        try:
            stalled = [channel.stream_unary(grpc_calls.INFER).future(nothing()) for _ in range(5)]
            refused = until(lambda: next((call for call in stalled if call.done()), None))
            assert refused.code() == grpc.StatusCode.UNAVAILABLE
            until(lambda: grpc_calls.infer(channel, lone_row) == "OK")
        finally:
            freed.set()
        assert grpc_calls.infer(channel, b"\xff") == "INVALID_ARGUMENT"


def test_grpc_and_http_share_one_limit_on_bodies(tight):
    large = grpc_calls.message("lstm", "FP64", [10_000, 3, 2], bytes(480_000))
    with contextlib.ExitStack() as stack:
        channel = stack.enter_context(grpc_calls.channel(tight.grpc_port))
        stalled = [stack.enter_context(tight.connect()) for _ in range(3)]
        for connection in stalled:
            connection.sendall(raw_request("lstm", b" " * (MB - 1), MB))

        def one_gave_way():
            assert grpc_calls.infer(channel, large) == "OK"
            return select.select(stalled, [], [], 0)[0]

        assert read_reply(until(one_gave_way)[0].makefile("rb"))[0] == 503
