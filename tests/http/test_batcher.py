import asyncio
import functools
import threading

import numpy as np
import pytest

from demur.core.answers import Answers
from demur.engine.choices import ON_CPU
from demur.errors import HungError, RowError
from demur.pipeline.ensemble import Ensemble
from demur.server import batcher as batcher_module
from demur.server.batcher import Batcher
from demur.server.costs import RowCost, RowCosts
from demur.server.data_plane import Call, Request
from support.data_plane import answer, served_alone


class Job:
    detail = finished = False
    wants_predictions = True
    arrived = 0.0

    def __init__(self, batch):
        self.batch = batch
        self.outcome = asyncio.get_running_loop().create_future()
        self.resume = self.outcome.set_result


def run_together(repository, values):
    async def main():
        sizes = []
        ensemble = Ensemble(repository / "price" / "2", ON_CPU)
        batcher = Batcher(ensemble, RowCosts.measured(ensemble, False), 1)
        batcher.observers.append(lambda answered, _: sizes.append(answered.batch.row_count))
        jobs = [Job(ensemble.input.from_flat(np.full((2, 3), value, float))) for value in values]
        for job in jobs:
            batcher.submit(job)
        return sizes, await asyncio.gather(*(job.outcome for job in jobs))

    return asyncio.run(main())


def test_waiting_requests_share_one_batch(repository):
    sizes, outcomes = run_together(repository, range(8))
    assert sizes == [16]
    assert len({outcome.predictions[0].mean for outcome in outcomes}) == 8


def test_a_fault_in_a_shared_batch_stays_with_its_request(repository):
    sizes, outcomes = run_together(repository, [0, 1, 2, np.nan, 4, 5, 6, 7])
    assert [type(outcome) for outcome in outcomes] == [Answers] * 3 + [RowError] + [Answers] * 4
    assert sum(sizes) == 14


@pytest.mark.parametrize("bulky", [False, True])
@pytest.mark.parametrize("failing", ["read", "render"])
def test_a_step_that_raises_costs_only_its_own_request_its_answer(repository, failing, bulky):
    def step(name, index, result):
        if (name, index) == (failing, 2):
            raise ZeroDivisionError
        return result

    async def main():
        ensemble = Ensemble(repository / "price/2", ON_CPU)
        outcomes = []
        served = served_alone(ensemble)
        rows = np.zeros((2000 if bulky else 1, 3))
        for index in range(6):
            render = functools.partial(step, "render", index)
            read = functools.partial(step, "read", index, ensemble.input.from_flat(rows))
            request = Request(read, render, id=str(index), bulky=bulky)
            Call(served, 0.0, outcomes.append, lambda request=request: request)
        async with asyncio.timeout(60):
            while len(outcomes) < 6:
                await asyncio.sleep(0.01)
        return outcomes

    summaries = [
        outcome.request_id + outcome.code if isinstance(outcome, Exception) else outcome.id
        for outcome in asyncio.run(main())
    ]
    assert sorted(summaries) == ["0", "1", "2internal", "3", "4", "5"]


def test_requests_that_share_a_fault_each_get_their_own_id(repository):
    async def main():
        ensemble = Ensemble(repository / "price/2", ON_CPU)
        outcomes = asyncio.Queue()
        served = served_alone(ensemble)
        served.batcher.observers.append(lambda *_: 1 / 0)
        for id in "abc":
            request = Request(lambda: ensemble.input.from_flat(np.zeros((1, 3))), str, id=id)
            Call(served, 0.0, outcomes.put_nowait, lambda request=request: request)
        return [await outcomes.get() for _ in "abc"]

    assert [error.request_id for error in asyncio.run(main())] == ["a", "b", "c"]


SLOW = RowCosts(plain=RowCost(seconds=0.025, bytes=1), detailed=RowCost(seconds=0.05, bytes=1))


@pytest.mark.parametrize("detail", [False, True])
def test_a_large_request_goes_in_slices_and_a_lone_row_gets_between(repository, detail):
    ensemble = Ensemble(repository / "price/2", ON_CPU)
    rows = np.random.default_rng(0).normal(size=(35, 3))
    sizes = []

    async def main():
        served = served_alone(ensemble, SLOW)
        lone = []

        def observe(answered, waited):
            sizes.append(answered.batch.row_count)
            if len(sizes) == 1:
                lone.append(answer(served, rows[:1]))

        served.batcher.observers.append(observe)
        reply = await answer(served, rows, detail=detail)
        assert lone[0].done()
        return reply.predictions

    in_slices = asyncio.run(main())
    at_once = ensemble.predict(ensemble.input.from_flat(rows), detail=detail)
    expected = [prediction.mean for prediction in at_once.predictions]
    assert [prediction.mean for prediction in in_slices] == pytest.approx(expected, abs=1e-5)
    assert all(bool(prediction.members) == detail for prediction in in_slices)
    assert sum(sizes) == 36 and max(sizes) == (5 if detail else 10)


def test_a_fault_in_a_later_slice_has_its_own_row(repository):
    async def main():
        rows = np.zeros((35, 3))
        rows[27, 1] = np.inf
        return await answer(served_alone(Ensemble(repository / "price/2", ON_CPU), SLOW), rows)

    error = asyncio.run(main())
    assert error.row == 27 and "Row 27" in str(error)


class HeldRuns:
    """Makes each run of a real engine wait until the test lets it go."""

    def __init__(self, engine):
        self._run, engine.run = engine.run, self._run_when_let_go
        self._loop = asyncio.get_running_loop()
        self._begun = asyncio.Queue()

    def _run_when_let_go(self, tensors):
        let_go = threading.Event()
        self._loop.call_soon_threadsafe(self._begun.put_nowait, (len(tensors[0]), let_go.set))
        assert let_go.wait(30)
        return self._run(tensors)

    async def next(self, rows):
        """Waits for a run of so many rows to begin, and returns what lets it go."""
        found, let_go = await asyncio.wait_for(self._begun.get(), 30)
        assert found == rows
        return let_go


async def turns_of_the_loop():
    for _ in range(10):
        await asyncio.sleep(0)


@pytest.fixture
def on_threads(repository, monkeypatch):
    monkeypatch.setattr(batcher_module, "_ON_LOOP_S", 0)
    return Ensemble(repository / "price/2", ON_CPU)


QUICK = RowCosts(plain=RowCost(seconds=1e-5, bytes=1), detailed=RowCost(seconds=1e-4, bytes=1))


def test_a_second_batch_runs_beside_the_first_and_a_third_waits(on_threads):
    requests = np.split(np.random.default_rng(0).normal(size=(1260, 3)), [300, 620, 900])
    expected = [on_threads.predict(on_threads.input.from_flat(rows)) for rows in requests]

    async def main():
        served, runs = served_alone(on_threads, QUICK), HeldRuns(on_threads.engine)
        replies = [answer(served, requests[0])]
        end_first = await runs.next(rows=300)
        replies.append(answer(served, requests[1]))
        end_second = await runs.next(rows=320)
        for rows in requests[2:]:
            replies.append(answer(served, rows))
            await turns_of_the_loop()
        end_second()
        await replies[1]
        end_third = await runs.next(rows=640)  # both, so neither had started
        end_third()
        await asyncio.gather(*replies[2:])
        assert not replies[0].done()
        end_first()
        return await asyncio.gather(*replies)

    for reply, alone in zip(asyncio.run(main()), expected, strict=True):
        for found, wanted in zip(reply.predictions, alone.predictions, strict=True):
            assert found.mean == pytest.approx(wanted.mean, abs=1e-5)
            assert found.decision == wanted.decision


def test_a_few_rows_wait_for_company_while_a_batch_runs(on_threads):
    async def main():
        served, runs = served_alone(on_threads, QUICK), HeldRuns(on_threads.engine)
        replies = [answer(served, np.zeros((2, 3)))]
        end_first = await runs.next(rows=2)
        for _ in range(3):
            replies.append(answer(served, np.zeros((5, 3))))
            await turns_of_the_loop()
        end_first()
        end_second = await runs.next(rows=15)
        end_second()
        return [len(reply.predictions) for reply in await asyncio.gather(*replies)]

    assert asyncio.run(main()) == [2, 5, 5, 5]


def test_giving_up_fails_both_batches_and_the_queue_and_the_model_recovers(on_threads):
    async def main():
        served, runs = served_alone(on_threads, QUICK), HeldRuns(on_threads.engine)
        replies, endings = [], []
        for _ in range(2):
            replies.append(answer(served, np.zeros((300, 3))))
            endings.append(await runs.next(rows=300))
        replies.append(answer(served, np.zeros((300, 3))))
        served.batcher.give_up(HungError("It has hung."))
        assert [error.status for error in await asyncio.gather(*replies)] == [503] * 3
        for end in endings:
            end()
        later = answer(served, np.zeros((2, 3)))
        end_later = await runs.next(rows=2)
        end_later()
        assert len((await later).predictions) == 2

    asyncio.run(main())
