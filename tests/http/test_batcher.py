import asyncio
import functools

import numpy as np
import pytest

from demur.core.answers import Answers
from demur.engine.choices import ON_CPU
from demur.errors import RowError
from demur.pipeline.ensemble import Ensemble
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
