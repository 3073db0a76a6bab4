"""The breaker bets on the money, shows what tripped it, and tests what a stopped model would do."""

import time

import numpy as np
import pytest

import demur
from demur.journal import audit, audit_search
from demur.journal.feedback import evidence, outcomes, status
from demur.journal.feedback.matching import Outcome
from demur.journal.removal import erase, prune
from demur.people import SERVER
from support import labelled, panels, rules
from support.journal import LocalJournal
from support.outcomes import SURE
from support.server import demur as command
from support.trading import STRONG, Market


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    root = tmp_path_factory.mktemp("trips")
    desk = {"promised": rules.with_edge(root / "desk", max_error=0.48)}
    options = {"target": "y", "edge": rules.COST, "time_column": "date"}
    for name, factor in (("skilled", 1.01), ("retrained", 1.02)):
        model = rules.forecaster(root / "plain", factor * rules.EDGE)
        desk[name] = demur.calibrate(model, rules.days(600), **options)
    backwards = rules.forecaster(root / "paper", -rules.EDGE)
    venues = rules.days(600, edge=STRONG).assign(venue=np.repeat(["east", "west"], 3000))
    bold = rules.forecaster(root / "venues", STRONG)
    return desk | {
        "on paper": demur.calibrate(backwards, rules.days(200), **options),
        "by venue": demur.calibrate(bold, venues, by="venue", **options),
        "classes": demur.calibrate(
            labelled.classifier(root / "m"),
            panels.day_rows(300),
            target="y",
            max_error=0.3,
            time_column="date",
        ),
        "cuts": rules.with_cuts(root / "ward"),
    }


@pytest.fixture
def journal(tmp_path):
    with LocalJournal(f"sqlite:///{tmp_path}/j.db") as opened:
        yield opened


def market_of(journal, version):
    journal.promote(version)
    return Market(journal)


def standing(journal):
    return status.overview(journal.database, [journal.version], hours=1)["models"][0]


def shown(journal):
    return [claim["shows"] for claim in standing(journal)["recovery"]["claims"]]


def events(journal, action):
    search = audit_search.EventSearch(model=None, limit=10, actions=[audit.Action(action)])
    return audit_search.page(journal.database, search)["events"]


def profits(traded, cost=rules.COST):
    return [row.position * y - abs(row.position) * cost for _, row, y in traded if row.position]


def test_a_desk_is_stopped_on_figures_that_add_up_and_its_reset_rests_on_new_ones(
    versions, new_journal
):
    url = new_journal()
    with LocalJournal(url) as journal:
        market = market_of(journal, versions["skilled"])
        market.trade(30, STRONG)
        assert standing(journal)["nearest_trip"]["nearness"] == 0
        market.until_stopped()
        state = standing(journal)
        trip = state["trip"]
        assert state["why_tripped"] == "Outcomes show that the positions lose money after costs."
        days = sorted({day for day, _, _ in market.traded})
        assert trip["first_day"] == days[30], "the day on which the signal turned"
        stretch = [row for row in market.traded if days[30] <= row[0] <= trip["last_day"]]
        assert trip["rows"] == len(profits(stretch))
        assert trip["profit"] == pytest.approx(sum(profits(stretch)))
        assert trip["evidence"] >= trip["threshold"] == 20
        assert events(journal, "trip")[0]["trip"] == trip
        errors, profit = state["history"]
        assert [day["day"] for day in errors["days"]] == days
        assert sum(day["profit"] for day in profit["days"]) == pytest.approx(
            sum(profits(market.traded))
        )

        assert shown(journal) == ["too-early"]
        market.trade(25, -STRONG)
        assert shown(journal) == ["broken"]
        assert standing(journal)["history"][0]["days"][-1]["stopped"]
        market.trade(40, STRONG)
        recovery = standing(journal)["recovery"]
        assert (recovery["shows"], recovery["claims"][0]["days"]) == ("kept", 65)

        if url.startswith("sqlite"):
            assert trip["text"] in command("journal", "status", "--journal", url).stdout
        said = command("journal", "reset", "plain", "--journal", url).stdout
        assert "Its would-be trades keep the promise again." in said
        assert events(journal, "reset")[0]["recovery"] == recovery
        market.trade(1, STRONG)
        assert standing(journal)["recovery"] is None
        market.until_stopped()
        assert shown(journal) == ["too-early"], "nothing is left of the first stop's recovery"


def test_a_recovery_is_no_longer_claimed_once_the_model_relapses(versions, journal):
    market = market_of(journal, versions["skilled"])
    market.until_stopped()
    market.trade(60, STRONG)
    assert shown(journal) == ["kept"]
    market.trade(8, -STRONG)
    assert shown(journal) != ["kept"]


def test_a_promise_and_the_profit_divide_one_stake_and_both_must_recover(versions, journal):
    market = market_of(journal, versions["promised"])
    market.trade(1, STRONG)
    with journal.database.transaction() as connection:
        stakes = evidence.read_stakes(connection, "desk").by_test.values()
    assert [stake.share for stake in stakes] == pytest.approx([2 / 3, 1 / 3])
    market.until_stopped()
    market.trade(14, STRONG)
    assert shown(journal) == ["kept", "too-early"]
    assert standing(journal)["recovery"]["shows"] == "too-early"
    market.trade(60, STRONG)
    assert standing(journal)["recovery"]["shows"] == "kept"


def test_evidence_from_before_the_bet_on_money_runs_on_and_gives_it_a_part(versions, journal):
    market = market_of(journal, versions["promised"])
    market.trade(50, STRONG)
    with journal.database.transaction() as connection:
        so_far = evidence.read(connection, "desk")[0]
        earlier = evidence.BreakerEvidence(claims=so_far.claims)
        evidence.save(journal.database, connection, "desk", {0: earlier})
        alone = evidence.Stakes({"0 ": evidence.Stake(share=1.0, unspent=0.75)})
        evidence.save_stakes(journal.database, connection, "desk", alone)
    market.trade(1, STRONG)
    with journal.database.transaction() as connection:
        so_far = evidence.read(connection, "desk")[0]
        stakes = evidence.read_stakes(connection, "desk").by_test.values()
    assert [len(bet.pieces) for bet in so_far.each()] == [51, 1]
    assert [stake.share for stake in stakes] == pytest.approx([0.5 / 0.75, 0.25])


def test_evidence_on_money_runs_through_a_promotion(versions, journal):
    market = market_of(journal, versions["skilled"])
    market.trade(7, -STRONG)
    near = standing(journal)["nearest_trip"]
    assert 0 < near["nearness"] < 1 and near["about"] == "profit"
    journal.promote(versions["retrained"])
    assert standing(journal)["nearest_trip"] == near
    market.until_stopped()
    assert standing(journal)["trip"]["first_day"] == market.traded[0][0]


def test_new_members_with_skill_end_a_stop_that_was_about_money(versions, journal):
    market_of(journal, versions["skilled"]).until_stopped()
    journal.promote(versions["retrained"])
    assert not journal.is_stopped()
    journal.promote(versions["skilled"])
    assert journal.is_stopped()


def test_a_model_on_paper_has_no_breaker_and_still_has_a_history(versions, journal):
    market_of(journal, versions["on paper"]).trade(40, STRONG)
    state = standing(journal)
    assert not state["watched"] and not state["breaker_tripped"]
    assert len(state["history"][0]["days"]) > 30


def test_only_the_subgroup_that_loses_is_stopped_and_charted(versions, journal):
    market = market_of(journal, versions["by venue"])
    market.trade(5, STRONG, venue="east")
    market.until_stopped(venue="west")
    state = standing(journal)
    east, west = state["subgroups"]
    assert (east["trip"], east["recovery"], west["nearest_trip"]) == (None, None, None)
    assert state["nearest_trip"]["subgroup"] == "east" and "history" not in east
    assert west["trip"] == state["trip"] and west["recovery"] == state["recovery"]
    assert len(west["history"][0]["days"]) == len(state["history"][0]["days"]) - 5


def test_losses_that_come_first_trip_nothing_and_a_slip_is_mended_without_a_trace(
    versions, journal
):
    market = market_of(journal, versions["skilled"])
    id, returns = market.ask(60, rules.EDGE)
    gains = [row.position * y for _, row, y in market.traded]
    given = [Outcome(id, value, row) for row, value in enumerate(returns)]
    worst = int(np.argmin(gains))
    slip = Outcome(id, returns[worst] * 1e30, worst)
    losses = [outcome for outcome in given if gains[outcome.row] < 0 and outcome.row != worst]
    outcomes.record(journal.database, "plain", [slip, *losses], SERVER)
    assert not journal.is_stopped()
    given[worst] = Outcome(id, returns[worst], worst, amend=True, why="a slip")
    outcomes.record(journal.database, "plain", given, SERVER)
    with journal.database.transaction() as connection:
        (bet,) = evidence.read(connection, "plain")[0].money.bets
    assert len(bet.pieces) == 60
    assert sum(piece.profit for piece in bet.pieces.values()) == pytest.approx(
        sum(profits(market.traded))
    )


def test_a_trip_on_errors_gives_their_rate_beside_the_promise(versions, journal):
    def day(number, errors):
        rows = SURE + np.random.default_rng(number).normal(0, 0.01, (20, 3))
        id = journal.ask(rows, [{"date": f"2024-03-{number:02} 16:00-05:00"}] * 20).id
        journal.tell(id, ["no" if row < errors else "yes" for row in range(20)])

    journal.promote(versions["classes"])
    for number in range(1, 20):
        if not journal.is_stopped():
            day(number, errors=0 if number < 4 else 18)
    trip = standing(journal)["trip"]
    assert (trip["first_day"], trip["error"], trip["promised"]) == ("2024-03-04", 0.9, 0.3)
    assert f"{trip['errors']} of {20 * trip['days']} trades are wrong (90.0%" in trip["text"]
    prune.prune(journal.database, time.time() + 1, SERVER, "old", dry_run=False)
    assert standing(journal)["history"] == []


def test_an_erased_group_loses_its_name_in_the_tests_of_a_stopped_model(versions, journal):
    def names():
        with journal.database.transaction() as connection:
            bets = evidence.read(connection, "plain")[0].each()
        return [name for bet in bets for name in bet.pieces]

    market = market_of(journal, versions["skilled"])
    market.until_stopped()
    market.trade(1, STRONG)
    before = names()
    where = {"date": market.traded[-1][0]}
    erase.erase(journal.database, "plain", where, SERVER, "asked", dry_run=False)
    assert len(names()) == len(before) == 2 and set(before).isdisjoint(names())


def test_outcomes_of_held_rows_alone_never_show_that_a_class_is_found_again(versions, journal):
    def ask(count, seed):
        return journal.ask(rules.patients(count, seed)[labelled.FEATURES].to_numpy(np.float64), [])

    journal.promote(versions["cuts"])
    journal.tell(ask(300, seed=1).id, ["yes"] * 300)
    assert standing(journal)["trip"]["of_class"] == "yes"
    reply = ask(1500, seed=2)
    held = [
        Outcome(reply.id, "yes", row)
        for row, prediction in enumerate(reply.predictions)
        if prediction.gate_decision == "human-review"
    ]
    outcomes.record(journal.database, "ward", held, SERVER)
    claims = {claim["of_class"]: claim for claim in standing(journal)["recovery"]["claims"]}
    assert (claims["yes"]["errors"], claims["yes"]["shows"]) == (0, "too-early")
    assert claims["yes"]["rows"] > 100, "which would otherwise be ample"
